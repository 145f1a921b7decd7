#pragma once

#include <filesystem>

#include <fulgur/state/state.h>

namespace fulgur {

/// Reads a file of Python's `torch.save` (`.pt`, `.pth`, `.ckpt`), of C++'s `torch::save` or `torch::pickle_save`, or
/// a `.safetensors` file, whatever its name. A Hugging Face model in shards is read by its index or its folder. Tensors
/// come onto the CPU, and nothing in a file is executed. Throws if one is damaged or passes a limit.
State load_file(const std::filesystem::path& path);

struct SaveFileOptions {
  /// In safetensors, write a tied tensor only under the first of its keys, as Transformers does.
  bool tied_once = false;
};

/// Writes safetensors if the name ends in `.safetensors`, and otherwise what `torch.load(weights_only=True)` reads.
/// Missing folders are created. However the process ends, `path` has its earlier content or all of the new.
void save_file(const State& state, const std::filesystem::path& path, const SaveFileOptions& options = {});

}  // namespace fulgur
