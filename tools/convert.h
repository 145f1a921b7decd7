#pragma once

#include <filesystem>

#include <fulgur/state/files.h>

namespace fulgur::tool {

/// Writes a checkpoint as one file, or its weights if `target` ends in ".safetensors". It holds one tensor at a time.
void convert(const std::filesystem::path& source, const std::filesystem::path& target, const SaveFileOptions& options);

}  // namespace fulgur::tool
