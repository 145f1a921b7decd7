#include "loggers/png.h"

#include <array>
#include <png.h>

#include "base/messages.h"

namespace fulgur::detail {
namespace {

/// Keeps the file well within the 2 GiB of a protobuf message.
constexpr std::int64_t max_image_bytes = 1 << 29;

void check(const Image& image) {
  require(image.channels >= 1 && image.channels <= 4,
          "log_image: the image has {} channels. Give it 1 (grey), 2 (grey and alpha), 3 (RGB) or 4 (RGBA).",
          image.channels);
  require(image.height > 0 && image.width > 0 && image.width <= max_image_bytes / image.channels / image.height,
          "log_image: the image is {} pixels high and {} wide. Give it at least one pixel, and at most {} MiB.",
          image.height, image.width, max_image_bytes >> 20);
  require(image.height <= PNG_USER_HEIGHT_MAX && image.width <= PNG_USER_WIDTH_MAX,
          "log_image: the image is {} pixels high and {} wide. Keep each side to {}, as libpng does.", image.height,
          image.width, PNG_USER_WIDTH_MAX);
  const std::int64_t wanted = image.height * image.width * image.channels;
  require(std::ssize(image.bytes) == wanted,
          "log_image: the image has {} bytes. Give it one for each of its {} x {} x {} = {} values.",
          image.bytes.size(), image.height, image.width, image.channels, wanted);
}

std::string encode(const Image& image) {
  check(image);
  constexpr std::array<png_uint_32, 4> formats{PNG_FORMAT_GRAY, PNG_FORMAT_GA, PNG_FORMAT_RGB, PNG_FORMAT_RGBA};
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  png.width = static_cast<png_uint_32>(image.width);
  png.height = static_cast<png_uint_32>(image.height);
  png.format = formats.at(image.channels - 1);
  png.flags = PNG_IMAGE_FLAG_FAST;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string file(size, '\0');
  if (png_image_write_to_memory(&png, file.data(), &size, 0, image.bytes.data(), 0, nullptr) == 0)
    fail("log_image: the image could not be compressed: {}. Log a smaller one.", png.message);
  return file.substr(0, size);
}

}  // namespace

extern "C" const PngPlugin fulgur_png{encode};

}  // namespace fulgur::detail
