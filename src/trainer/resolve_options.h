#pragma once

#include <fulgur/core/options.h>

namespace fulgur::detail {

/// Throws if `options` are impossible, and otherwise works the options that stand for others into those.
TrainerOptions resolve_options(TrainerOptions options);

}  // namespace fulgur::detail
