// Patterns for the dotted names of modules and parameters, as in "encoder.layer.[0-5]" or "*.bias".
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace fulgur::detail {

/// The name of what `pattern` picks out on the way to `name`: the outermost module around it that fits, or else `name`
/// itself. Patterns are the shell's, and `*` takes dots too.
std::optional<std::string> picked_by(const std::string& pattern, const std::string& name);

/// Throws, naming the `option`, for a range such as "[0-11]", which would pick only 0 and 1.
void check_ranges(std::string_view option, const std::string& pattern);

/// For the error about a `pattern` that picks none of `names`: a sentence with one that would, or with some names.
std::string better_pattern(const std::string& pattern, std::span<const std::string> names);

}  // namespace fulgur::detail
