#pragma once

// What a run's bits depend on, beside its program and options.

#include "loops/run.h"

namespace fulgur::detail {

/// A `Dict`.
Value conditions_of(Run& run);

/// Writes them to `environment.yaml` in the run's folder, if it has one.
void record_conditions(Run& run);

/// Warns of those that differ from the checkpoint's `saved` ones.
void compare_conditions(Run& run, const Value& saved);

}  // namespace fulgur::detail
