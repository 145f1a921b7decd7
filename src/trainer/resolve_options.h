#pragma once

#include <fulgur/core/options.h>

namespace fulgur::detail {

/// Throws if `options` are impossible, and otherwise works the options that stand for others into those.
TrainerOptions resolve_options(TrainerOptions options);

/// The one check of those that must come before ranks wait for each other.
void check_rank_timeout(const TrainerOptions& options);

}  // namespace fulgur::detail
