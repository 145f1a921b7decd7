#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <torch/types.h>

#include <fulgur/base/error.h>
#include <fulgur/data/table.h>

/// One digit a row. The same struct serves for the whole data set and for a batch.
struct Digits {
  torch::Tensor pixels;  ///< [N, 64], from 0 to 1
  torch::Tensor label;   ///< [N], from 0 to 9
};

/// The columns `pixel0` to `pixel63` and `label` of a file like digits.csv. Without a header, they come in that order.
inline Digits read_digits(const std::filesystem::path& file) {
  std::vector<std::string> pixel_names(64);
  for (int i = 0; i < 64; ++i) pixel_names[i] = "pixel" + std::to_string(i);
  std::vector<std::string> columns = pixel_names;
  columns.emplace_back("label");

  const fulgur::Table table(file, {.columns = columns});
  const torch::Tensor pixels = table.matrix(pixel_names);
  if (const torch::Tensor wrong = (pixels.lt(0) | pixels.gt(16)).nonzero(); wrong.size(0) > 0) {
    throw fulgur::Error(table.where(wrong[0][0].item<int>(), pixel_names[wrong[0][1].item<int>()]) +
                        ": expected a pixel from 0 to 16, as in digits.csv.");
  }
  return {.pixels = pixels / 16, .label = table.labels("label", {"0", "1", "2", "3", "4", "5", "6", "7", "8", "9"})};
}
