#pragma once

#include <filesystem>
#include <string>

#include <torch/types.h>

struct Images {
  torch::Tensor pixels;  // [count, 1, 28, 28], in bytes
  torch::Tensor label;   // [count]
};

inline constexpr const char* debian_folder = "/usr/share/datasets/fashion-mnist";

/// Reads the part "train" or "t10k" from its two IDX files in `folder`, gzipped or not.
Images read_fashion_mnist(const std::filesystem::path& folder, const std::string& part);
