#include "formats/image_steps.h"

#include <algorithm>
#include <cmath>

#include "base/messages.h"
#include "formats/resample.h"

namespace fulgur::detail {
namespace {

/// Halves go to the even number, as in Python.
std::int64_t nearest(double value) { return std::llrint(value); }

Extent resized(Extent size, const std::vector<std::int64_t>& wanted) {
  if (wanted.empty()) return size;
  if (wanted.size() == 2) return {wanted[0], wanted[1]};
  const std::int64_t shorter = std::min(size.height, size.width);
  return {wanted[0] * size.height / shorter, wanted[0] * size.width / shorter};
}

Window centered(Extent image, Extent size) {
  const auto margin = [](std::int64_t spare) {
    return spare < 0 ? spare / 2 : nearest(static_cast<double>(spare) / 2);
  };
  return {margin(image.height - size.height), margin(image.width - size.width), size};
}

bool fits_into(Extent image, Extent size) { return size.height <= image.height && size.width <= image.width; }

Window anywhere(Extent image, Extent size, Random& random) {
  const auto margin = [&](std::int64_t spare) { return static_cast<std::int64_t>(random.below(spare + 1)); };
  return {margin(image.height - size.height), margin(image.width - size.width), size};
}

Window of_any_size(Extent image, Random& random) {
  constexpr double least_area = 0.08;
  constexpr double widest = 4.0 / 3;
  const auto height = static_cast<double>(image.height);
  const auto width = static_cast<double>(image.width);
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = height * width * std::lerp(least_area, 1.0, random.unit());
    const double aspect = std::pow(widest, 2 * random.unit() - 1);
    const Extent size{nearest(std::sqrt(area / aspect)), nearest(std::sqrt(area * aspect))};
    if (size.height > 0 && size.width > 0 && fits_into(image, size)) return anywhere(image, size, random);
  }
  const Extent size{std::min(image.height, nearest(width * widest)), std::min(image.width, nearest(height * widest))};
  return {(image.height - size.height) / 2, (image.width - size.width) / 2, size};
}

/// The part `window` of the image, once that is resized to `size`.
Bitmap part_of(const Bitmap& image, Extent size, const Window& window) {
  if (fits_into(size, window.size)) return resize(image, size, window);
  return crop(resize(image, size, {.size = size}), window);
}

}  // namespace

Bitmap ImageGeometry::apply(Bitmap image, Random& random) const {
  const Extent size = resized(image.size(), resize);
  require(
      size.height <= max_pixels / size.width,
      "resized, it would be {} pixels wide and {} high, and max_pixels is {}. Remove it, or give resize two numbers.",
      size.width, size.height, max_pixels);
  switch (crop) {
    case Crop::Center:
      return part_of(image, size, centered(size, crop_size));
    case Crop::Random:
      require(fits_into(size, crop_size),
              "it is {} pixels wide and {} high, and random_crop needs {} and {}. Set resize to that or more.",
              size.width, size.height, crop_size.width, crop_size.height);
      return part_of(image, size, anywhere(size, crop_size, random));
    case Crop::RandomResized:
      return part_of(part_of(image, size, of_any_size(size, random)), crop_size, {.size = crop_size});
    case Crop::None:
      break;
  }
  return size == image.size() ? std::move(image) : part_of(image, size, {.size = size});
}

Normalizer::Normalizer(const std::vector<double>& mean, const std::vector<double>& deviation) {
  for (std::size_t channel = 0; channel < 3; ++channel) {
    const auto pick = [channel](const std::vector<double>& numbers, float otherwise) {
      return numbers.empty() ? otherwise : static_cast<float>(numbers[channel % numbers.size()]);
    };
    for (std::size_t byte = 0; byte < 256; ++byte)
      values_[channel][byte] = (static_cast<float>(byte) / 255 - pick(mean, 0)) / pick(deviation, 1);
  }
}

void Normalizer::write(const Bitmap& image, bool flipped, float* planes) const {
  const auto [height, width] = image.size();
  for (std::int64_t y = 0; y < height; ++y) {
    for (std::int64_t channel = 0; channel < 3; ++channel) {
      const std::uint8_t* in = image.at(y) + channel;
      float* out = planes + (channel * height + y) * width;
      for (std::int64_t x = 0; x < width; ++x) out[x] = values_[channel][in[3 * x]];
      if (flipped) std::reverse(out, out + width);
    }
  }
}

}  // namespace fulgur::detail
