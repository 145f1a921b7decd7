// Upsampling and average pooling are one linear map along the height and one along the width. Their gradients are the
// transposed maps.
#pragma once

#include <optional>
#include <vector>

#include "kernels/axis.h"

namespace fulgur::detail {

struct Resampling {
  struct Tap {
    std::int64_t place;
    float weight;
  };

  std::int64_t inputs;
  /// For each output, in the order of their places.
  std::vector<std::vector<Tap>> taps;

  std::int64_t outputs() const { return std::ssize(taps); }
  Resampling transposed() const;
};

/// These follow LibTorch's arithmetic. `scale` is the factor that the user gave. Each is empty for what it leaves to
/// LibTorch.
std::optional<Resampling> nearest(std::int64_t inputs, std::int64_t outputs, std::optional<double> scale);
std::optional<Resampling> linear(std::int64_t inputs, std::int64_t outputs, std::optional<double> scale,
                                 bool aligns_corners);
std::optional<Resampling> average(const std::optional<Axis>& axis, bool counts_padding);

}  // namespace fulgur::detail
