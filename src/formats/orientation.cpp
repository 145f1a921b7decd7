#include "formats/orientation.h"

#include <cstring>

namespace fulgur::detail {
namespace {

/// From 1 to 8, if the first directory has it.
std::size_t orientation_in(std::string_view exif) {
  const auto number = [&](std::size_t at, std::size_t bytes) {
    std::size_t value = 0;
    for (std::size_t i = 0; i < bytes && at + bytes <= exif.size(); ++i)
      value = value << 8U | static_cast<unsigned char>(exif[at + (exif.front() == 'M' ? i : bytes - 1 - i)]);
    return value;
  };
  constexpr std::size_t orientation_tag = 0x112;
  constexpr std::size_t entry_bytes = 12;
  const std::size_t directory = number(4, 4);
  for (std::size_t i = 0; i < number(directory, 2); ++i) {
    const std::size_t entry = directory + 2 + i * entry_bytes;
    if (number(entry, 2) == orientation_tag) return number(entry + 8, 2);
  }
  return 1;
}

}  // namespace

Bitmap upright(Bitmap image, std::string_view exif) {
  const std::size_t orientation = orientation_in(exif);
  if (orientation < 2 || orientation > 8) return image;
  const bool transposes = orientation >= 5;
  const bool mirrors_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool mirrors_columns = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const auto [height, width] = image.size();
  Bitmap turned(transposes ? Extent{width, height} : image.size());
  for (std::int64_t y = 0; y < height; ++y) {
    for (std::int64_t x = 0; x < width; ++x) {
      const std::uint8_t* pixel = image.at(mirrors_rows ? height - 1 - y : y, mirrors_columns ? width - 1 - x : x);
      std::memcpy(transposes ? turned.at(x, y) : turned.at(y, x), pixel, 3);
    }
  }
  return turned;
}

}  // namespace fulgur::detail
