#pragma once

#include <string>
#include <string_view>

#include <fulgur/config/option.h>

namespace fulgur::detail {

/// Each flag of the struct `options` with its type, its default as `values` has it, and its meaning.
std::string flags_help(const Option& options, const Value& values, const std::string& prefix = "--");

/// The same for the arguments of a class that was chosen at `route`.
std::string class_help(const Option& chosen, std::string_view route);

}  // namespace fulgur::detail
