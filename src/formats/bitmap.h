#pragma once

#include <cstdint>
#include <memory>

namespace fulgur::detail {

struct Extent {
  std::int64_t height = 0;
  std::int64_t width = 0;

  bool operator==(const Extent&) const = default;
};

/// A rectangle of an image.
struct Window {
  std::int64_t top = 0;
  std::int64_t left = 0;
  Extent size;
};

/// Rows of pixels, each a byte of red, green and blue.
class Bitmap {
 public:
  Bitmap() = default;
  /// The pixels are not set.
  explicit Bitmap(Extent size)
      // NOLINTNEXTLINE(*-avoid-c-arrays): a vector would set them, also those of a file that only claims to be large
      : size_(size), bytes_(std::make_unique_for_overwrite<std::uint8_t[]>(3 * size.height * size.width)) {}

  Extent size() const { return size_; }
  const std::uint8_t* at(std::int64_t y, std::int64_t x = 0) const { return bytes_.get() + 3 * (y * size_.width + x); }
  std::uint8_t* at(std::int64_t y, std::int64_t x = 0) { return bytes_.get() + 3 * (y * size_.width + x); }

 private:
  Extent size_;
  std::unique_ptr<std::uint8_t[]> bytes_;  // NOLINT(*-avoid-c-arrays)
};

}  // namespace fulgur::detail
