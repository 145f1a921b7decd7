#pragma once

#include <filesystem>

#include <torch/types.h>

/// One digit a row. The same struct serves for the whole data set and for a batch.
struct Digits {
  torch::Tensor pixels;  ///< [N, 64], from 0 to 1
  torch::Tensor label;   ///< [N], from 0 to 9
};

/// Reads a file like digits.csv: 64 pixels from 0 to 16 and a label on each line. A header with its names, `pixel0` to
/// `pixel63` and `label`, may put them in another order and among other columns.
Digits read_digits(const std::filesystem::path& file);
