#include "loggers/png.h"

#include <arpa/inet.h>
#include <array>
#include <zlib.h>

#include "base/checksum.h"
#include "base/input.h"
#include "base/messages.h"

namespace fulgur::detail {
namespace {

/// Keeps the file well within the 2 GiB of a PNG chunk and of a protobuf message.
constexpr std::int64_t max_image_bytes = 1 << 29;

std::uint32_t big_endian(std::size_t number) { return htonl(static_cast<std::uint32_t>(number)); }

void add_chunk(std::string& file, std::string_view type, std::string_view content) {
  append_bytes(file, big_endian(content.size()));
  const std::size_t start = file.size();
  file.append(type).append(content);
  append_bytes(file, big_endian(crc32_of(std::string_view(file).substr(start))));
}

void check(const Image& image) {
  require(image.channels >= 1 && image.channels <= 4,
          "log_image: the image has {} channels. Give it 1 (grey), 2 (grey and alpha), 3 (RGB) or 4 (RGBA).",
          image.channels);
  require(image.height > 0 && image.width > 0 && image.width <= max_image_bytes / image.channels / image.height,
          "log_image: the image is {} pixels high and {} wide. Give it at least one pixel, and at most {} MiB.",
          image.height, image.width, max_image_bytes >> 20);
  const std::int64_t wanted = image.height * image.width * image.channels;
  require(std::ssize(image.bytes) == wanted,
          "log_image: the image has {} bytes. Give it one for each of its {} x {} x {} = {} values.",
          image.bytes.size(), image.height, image.width, image.channels, wanted);
}

std::string compressed_rows(const Image& image) {
  const std::int64_t stride = image.width * image.channels;
  std::vector<Bytef> rows;
  for (auto row = image.bytes.begin(); row != image.bytes.end(); row += stride) {
    rows.push_back(0);  // The row's filter: none.
    rows.insert(rows.end(), row, row + stride);
  }
  uLongf size = compressBound(rows.size());
  std::string packed(size, '\0');
  const int result = compress2(reinterpret_cast<Bytef*>(packed.data()), &size, rows.data(), rows.size(), Z_BEST_SPEED);
  require(result == Z_OK, "log_image: the image could not be compressed: {}. Log a smaller one.", zError(result));
  packed.resize(size);
  return packed;
}

}  // namespace

std::string encode_png(const Image& image) {
  check(image);
  constexpr std::array<std::uint8_t, 4> color_types{0, 4, 2, 6};
  constexpr std::uint8_t bits = 8;
  std::string header;
  append_bytes(header, big_endian(image.width), big_endian(image.height), bits, color_types.at(image.channels - 1));
  header.append(3, '\0');  // Deflate, a filter for each row, and no interlacing.

  std::string file = "\x89PNG\r\n\x1A\n";
  add_chunk(file, "IHDR", header);
  add_chunk(file, "IDAT", compressed_rows(image));
  add_chunk(file, "IEND", "");
  return file;
}

}  // namespace fulgur::detail
