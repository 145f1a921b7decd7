// A triangle filter, which widens as the image shrinks, applied along one axis and then the other. To give PIL's very
// bytes, the weights have 22 bits after the point, and the image is rounded to bytes between the two passes.

#include "formats/resample.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <span>
#include <vector>

namespace fulgur::detail {
namespace {

constexpr unsigned weight_bits = 22;
constexpr std::int32_t one_half = 1U << (weight_bits - 1);

std::uint8_t to_byte(std::int32_t sum) { return static_cast<std::uint8_t>(std::min(sum >> weight_bits, 255)); }

/// Along one axis, which old pixels make each new one, and with what weights.
class Filter {
 public:
  /// For `count` of the new pixels, from `first` on.
  Filter(std::int64_t old_size, std::int64_t new_size, std::int64_t first, std::int64_t count) {
    const double scale = static_cast<double>(old_size) / static_cast<double>(new_size);
    const double radius = std::max(scale, 1.0);
    const double slope = 1 / radius;
    std::vector<double> heights;
    for (std::int64_t pixel = first; pixel < first + count; ++pixel) {
      const double center = (static_cast<double>(pixel) + 0.5) * scale;
      const std::int64_t begin = std::max<std::int64_t>(round_up_half(center - radius), 0);
      const std::int64_t end = std::min(round_up_half(center + radius), old_size);
      heights.clear();
      for (std::int64_t old = begin; old < end; ++old)
        heights.push_back(std::max(1 - std::abs((static_cast<double>(old) - center + 0.5) * slope), 0.0));
      const double total = std::accumulate(heights.begin(), heights.end(), 0.0);
      for (const double height : heights)
        weights_.push_back(static_cast<std::int32_t>(round_up_half(height / total * (1U << weight_bits))));
      begins_.push_back(begin);
      offsets_.push_back(weights_.size());
    }
  }

  std::int64_t size() const { return std::ssize(begins_); }
  std::int64_t begin(std::int64_t pixel) const { return begins_[pixel]; }
  std::int64_t end() const { return begins_.back() + std::ssize(weights(size() - 1)); }
  std::span<const std::int32_t> weights(std::int64_t pixel) const {
    return {weights_.data() + offsets_[pixel], weights_.data() + offsets_[pixel + 1]};
  }

 private:
  static std::int64_t round_up_half(double value) { return static_cast<std::int64_t>(std::floor(value + 0.5)); }

  std::vector<std::int64_t> begins_;
  std::vector<std::int32_t> weights_;
  std::vector<std::size_t> offsets_{0};
};

/// Resamples the rows from `top` to `bottom`.
Bitmap resample_rows(const Bitmap& image, const Filter& filter, std::int64_t top, std::int64_t bottom) {
  Bitmap result({bottom - top, filter.size()});
  for (std::int64_t y = top; y < bottom; ++y) {
    const std::uint8_t* const row = image.at(y);
    std::uint8_t* out = result.at(y - top);
    for (std::int64_t x = 0; x < filter.size(); ++x) {
      const std::uint8_t* in = row + 3 * filter.begin(x);
      std::int32_t red = one_half;
      std::int32_t green = one_half;
      std::int32_t blue = one_half;
      for (const std::int32_t weight : filter.weights(x)) {
        red += weight * in[0];
        green += weight * in[1];
        blue += weight * in[2];
        in += 3;
      }
      for (const std::int32_t sum : {red, green, blue}) *out++ = to_byte(sum);
    }
  }
  return result;
}

/// Resamples the columns of an image whose first row is the filter's old pixel `top`.
Bitmap resample_columns(const Bitmap& image, const Filter& filter, std::int64_t top) {
  Bitmap result({filter.size(), image.size().width});
  std::vector<std::int32_t> sums(3 * image.size().width);
  for (std::int64_t y = 0; y < filter.size(); ++y) {
    std::ranges::fill(sums, one_half);
    const std::uint8_t* in = image.at(filter.begin(y) - top);
    for (const std::int32_t weight : filter.weights(y)) {
      for (std::int32_t& sum : sums) sum += weight * *in++;
    }
    std::ranges::transform(sums, result.at(y), to_byte);
  }
  return result;
}

}  // namespace

Bitmap crop(const Bitmap& image, const Window& window) {
  Bitmap result(window.size);
  std::memset(result.at(0), 0, 3 * window.size.height * window.size.width);
  const std::int64_t left = std::max<std::int64_t>(window.left, 0);
  const std::int64_t right = std::min(window.left + window.size.width, image.size().width);
  const std::int64_t bottom = std::min(window.top + window.size.height, image.size().height);
  for (std::int64_t y = std::max<std::int64_t>(window.top, 0); y < bottom; ++y)
    std::memcpy(result.at(y - window.top, left - window.left), image.at(y, left), 3 * (right - left));
  return result;
}

Bitmap resize(const Bitmap& image, Extent size, const Window& window) {
  const auto [height, width] = image.size();
  if (size == image.size()) return crop(image, window);
  const Filter across(width, size.width, window.left, window.size.width);
  const Filter down(height, size.height, window.top, window.size.height);
  // PIL shrinks a very tall image's height first, and the order shows in the rounding.
  if (height > 100 * width && size.height < height)
    return resample_rows(resample_columns(image, down, 0), across, 0, down.size());
  return resample_columns(resample_rows(image, across, down.begin(0), down.end()), down, down.begin(0));
}

}  // namespace fulgur::detail
