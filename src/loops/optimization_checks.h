#pragma once

#include "loops/run.h"

namespace fulgur::detail {

/// Throws if the module's way to optimize, or what `configure_optimizers` returned, doesn't fit the options.
void check_optimization(const Run& run);

/// Once the training loader is known.
void warn_of_idle_schedulers(Run& run);

}  // namespace fulgur::detail
