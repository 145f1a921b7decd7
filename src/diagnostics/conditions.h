#pragma once

// What a run's bits depend on, beside its program and options.

#include <fulgur/core/context.h>

namespace fulgur::detail {

/// A `Dict`.
Value conditions_of(Context& context, std::uint64_t seed);

/// Writes them to `environment.yaml` in the run's folder, if it has one.
void record_conditions(Context& context, std::uint64_t seed);

/// Warns of those that differ from the checkpoint's `saved` ones.
void compare_conditions(Context& context, std::uint64_t seed, const Value& saved);

}  // namespace fulgur::detail
