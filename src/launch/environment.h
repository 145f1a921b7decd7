#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace fulgur::detail {

/// An environment variable, unless it is unset or empty.
std::optional<std::string> variable(const char* name);

/// The same for a whole number of 0 or more. Throws if it is something else.
std::optional<std::int64_t> number_variable(const char* name);

/// This process's index in a SLURM job array, if it is in one.
inline std::optional<std::int64_t> array_task() { return number_variable("SLURM_ARRAY_TASK_ID"); }

}  // namespace fulgur::detail
