#pragma once

#include <filesystem>

namespace fulgur::tool {

/// Writes a checkpoint as one file, or its weights if `target` ends in ".safetensors". It holds one tensor at a time.
void convert(const std::filesystem::path& source, const std::filesystem::path& target);

}  // namespace fulgur::tool
