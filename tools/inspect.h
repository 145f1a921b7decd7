// Both check a file and describe it, with little of it in memory at a time.
#pragma once

#include <filesystem>
#include <string>

namespace fulgur::tool {

/// For people: the plain values, and a table of tensors. Of a checkpoint, only what tells it from others.
std::string summary(const std::filesystem::path& path);

/// For programs: every tensor.
std::string json_summary(const std::filesystem::path& path);

}  // namespace fulgur::tool
