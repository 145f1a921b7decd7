#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/random.h"
#include "formats/bitmap.h"

namespace fulgur::detail {

/// Resizing and cropping, with the geometry of the torchvision transforms of the same names.
struct ImageGeometry {
  enum class Crop { None, Center, Random, RandomResized };

  /// Nothing, the shorter side, or height and width.
  std::vector<std::int64_t> resize;
  Crop crop = Crop::None;
  Extent crop_size;
  std::int64_t max_pixels = 0;

  /// Its errors speak of "it".
  Bitmap apply(Bitmap image, Random& random) const;
};

/// Turns pixels into the planes of floats that a model takes.
class Normalizer {
 public:
  /// Each has no number, one, or three.
  Normalizer(const std::vector<double>& mean, const std::vector<double>& deviation);

  void write(const Bitmap& image, bool flipped, float* planes) const;

 private:
  /// What each byte of each channel becomes.
  std::array<std::array<float, 256>, 3> values_{};
};

}  // namespace fulgur::detail
