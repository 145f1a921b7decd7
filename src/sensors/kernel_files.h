#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace fulgur::detail {

/// The content of a file of /proc or /sys, or nothing at all if it can't be read.
std::string read_kernel_file(const std::filesystem::path& path);

/// What follows `label` and a blank on the first line that starts with them, without the blanks around it.
std::string_view line_after(std::string_view lines, std::string_view label);

/// The number that `line_after` starts with.
std::optional<std::uint64_t> number_after(std::string_view lines, std::string_view label);

}  // namespace fulgur::detail
