#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace fulgur::detail {

/// Its errors speak of "it".
std::string read_whole_file(const std::filesystem::path& path, std::uint64_t max_bytes);

}  // namespace fulgur::detail
