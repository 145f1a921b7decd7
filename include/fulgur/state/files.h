#pragma once

#include <filesystem>

#include <fulgur/state/state.h>

namespace fulgur {

/// Reads a file of `torch.save` (`.pt`, `.pth`, `.ckpt`) or a `.safetensors` file, whatever its name. Tensors come onto
/// the CPU, and nothing in the file is executed. Throws if the file is damaged or passes a limit.
State load_file(const std::filesystem::path& path);

/// Writes safetensors if the name ends in `.safetensors`, and otherwise what `torch.load(weights_only=True)` reads.
/// Missing folders are created. However the process ends, `path` has its earlier content or all of the new.
void save_file(const State& state, const std::filesystem::path& path);

}  // namespace fulgur
