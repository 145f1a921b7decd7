#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstring>
#include <jpeglib.h>
#include <png.h>
#include <vector>
// It needs jpeglib.h first.
#include <jerror.h>

#include "base/messages.h"
#include "base/scope.h"
#include "formats/image_codecs.h"
#include "formats/orientation.h"
#include "formats/whole_file.h"

namespace fulgur::detail {
namespace {

constexpr std::uint64_t max_image_bytes = 1ULL << 30U;
/// Encoders write about ten. Each takes a pass over all pixels, however few bytes it has.
constexpr int max_jpeg_scans = 500;

/// Both libraries report an error to a function that must not return, and document `longjmp` as the way out.
class Escape {
 public:
  /// `calls` must have no variable with a destructor.
  template <class Calls>
  void guard(const Calls& calls) {
    // NOLINTNEXTLINE(*-avoid-setjmp-longjmp)
    if (setjmp(place_) != 0) fail("it is damaged or of a rare kind: {}. Replace or remove it.", message_.data());
    calls();
  }

  [[noreturn]] void leave(const char* message) {
    std::snprintf(message_.data(), message_.size(), "%s", message);
    std::longjmp(place_, 1);  // NOLINT(*-avoid-setjmp-longjmp)
  }

 private:
  std::jmp_buf place_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
};

Bitmap room_for(Extent size, std::int64_t max_pixels) {
  require(size.height * size.width <= max_pixels,
          "it is {} pixels wide and {} high, and max_pixels is {}. Scale it down, or raise that limit.", size.width,
          size.height, max_pixels);
  return Bitmap(size);
}

[[noreturn]] void on_jpeg_error(j_common_ptr jpeg) {
  std::array<char, JMSG_LENGTH_MAX> message{};
  jpeg->err->format_message(jpeg, message.data());
  static_cast<Escape*>(jpeg->client_data)->leave(message.data());
}

/// After most warnings libjpeg makes pixels up. These few leave them whole, and are common in real data sets.
void on_jpeg_message(j_common_ptr jpeg, int level) {
  constexpr std::array harmless{JWRN_ADOBE_XFORM, JWRN_EXTRANEOUS_DATA, JWRN_JFIF_MAJOR, JWRN_NOT_SEQUENTIAL};
  if (level < 0 && std::ranges::count(harmless, jpeg->err->msg_code) == 0) on_jpeg_error(jpeg);
}

void on_jpeg_progress(j_common_ptr jpeg) {
  if (reinterpret_cast<j_decompress_ptr>(jpeg)->input_scan_number > max_jpeg_scans)
    static_cast<Escape*>(jpeg->client_data)->leave("more than 500 progressive scans");
}

/// As PIL does, this takes the inks to be inverted, which is how Photoshop writes them.
void inks_to_rgb(const std::vector<std::uint8_t>& inks, std::uint8_t* rgb) {
  for (std::size_t pixel = 0; pixel < inks.size(); pixel += 4) {
    const int white = inks[pixel + 3];
    for (std::size_t ink = pixel; ink < pixel + 3; ++ink)
      *rgb++ = static_cast<std::uint8_t>((inks[ink] * white + 127) / 255);
  }
}

Bitmap decode_jpeg(std::string_view bytes, std::int64_t max_pixels, bool turns) {
  Escape escape;
  jpeg_error_mgr errors{};
  jpeg_progress_mgr progress{};
  progress.progress_monitor = on_jpeg_progress;
  jpeg_decompress_struct jpeg{};
  jpeg.client_data = &escape;
  jpeg.err = jpeg_std_error(&errors);
  errors.error_exit = on_jpeg_error;
  errors.emit_message = on_jpeg_message;
  const AtExit destroy([&] { jpeg_destroy_decompress(&jpeg); });
  escape.guard([&] {
    jpeg_create_decompress(&jpeg);
    jpeg.progress = &progress;
    jpeg_mem_src(&jpeg, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    if (turns) jpeg_save_markers(&jpeg, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&jpeg, TRUE);
  });

  Bitmap image = room_for({jpeg.image_height, jpeg.image_width}, max_pixels);
  const bool has_inks = jpeg.out_color_space == JCS_CMYK;
  if (!has_inks) jpeg.out_color_space = JCS_RGB;
  std::vector<std::uint8_t> inks(has_inks ? 4 * image.size().width : 0);
  escape.guard([&] {
    jpeg_start_decompress(&jpeg);
    for (std::int64_t y = 0; y < image.size().height; ++y) {
      JSAMPROW row = has_inks ? inks.data() : image.at(y);
      jpeg_read_scanlines(&jpeg, &row, 1);
      inks_to_rgb(inks, image.at(y));
    }
  });
  constexpr std::string_view exif_start("Exif\0\0", 6);
  for (jpeg_saved_marker_ptr marker = jpeg.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (data.starts_with(exif_start)) return upright(std::move(image), data.substr(exif_start.size()));
  }
  return image;
}

[[noreturn]] void on_png_error(png_structp png, png_const_charp message) {
  static_cast<Escape*>(png_get_error_ptr(png))->leave(message);
}

void on_png_read(png_structp png, png_bytep destination, std::size_t count) {
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (count > rest.size()) png_error(png, "Premature end of PNG file");
  std::memcpy(destination, rest.data(), count);
  rest.remove_prefix(count);
}

/// Keeps the upper byte, as for 16-bit colours. The grey is at the start of each row.
void narrow_deep_grey(Bitmap& image) {
  unsigned upper_bits = 0;
  unsigned lower_bits = 0;
  for (std::int64_t y = 0; y < image.size().height; ++y) {
    for (std::int64_t x = image.size().width - 1; x >= 0; --x) {
      const std::uint8_t* grey = image.at(y) + 2 * x;
      upper_bits |= grey[0];
      lower_bits |= grey[1];
      std::memset(image.at(y, x), grey[0], 3);
    }
  }
  require(upper_bits != 0 || lower_bits == 0,
          "its 16-bit grey stays below 256, so it would be all black. Scale it up to 65535, or save it with 8 bits.");
}

Bitmap decode_png(std::string_view bytes, std::int64_t max_pixels) {
  Escape escape;
  png_structp png = nullptr;
  png_infop info = nullptr;
  const AtExit destroy([&] { png_destroy_read_struct(&png, &info, nullptr); });
  escape.guard([&] {
    png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &escape, on_png_error, [](png_structp, png_const_charp) {});
    info = png_create_info_struct(png);
    if (!info) escape.leave("no memory for libpng");
    png_set_read_fn(png, &bytes, on_png_read);
    // Colour profiles, gamma and text change no pixel in PIL.
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_read_info(png, info);
  });

  Bitmap image = room_for({png_get_image_height(png, info), png_get_image_width(png, info)}, max_pixels);
  const bool is_deep_grey = png_get_color_type(png, info) == PNG_COLOR_TYPE_GRAY && png_get_bit_depth(png, info) == 16;
  escape.guard([&] {
    if (!is_deep_grey) {
      png_set_expand(png);
      png_set_strip_16(png);
      png_set_strip_alpha(png);
      png_set_gray_to_rgb(png);
    }
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    for (int pass = 0; pass < passes; ++pass) {
      for (std::int64_t y = 0; y < image.size().height; ++y) png_read_row(png, image.at(y), nullptr);
    }
  });

  if (is_deep_grey) narrow_deep_grey(image);
  return image;
}

Bitmap decode(const std::filesystem::path& path, std::int64_t max_pixels, bool turns) {
  const std::string bytes = read_whole_file(path, max_image_bytes);
  if (bytes.starts_with("\xFF\xD8\xFF")) return decode_jpeg(bytes, max_pixels, turns);
  if (bytes.starts_with("\x89PNG")) return decode_png(bytes, max_pixels);
  require(!bytes.empty(), "it is empty. Replace or remove it.");
  fail("it starts with {:?}, and so is neither JPEG nor PNG. Convert or remove it.", bytes.substr(0, 24));
}

}  // namespace

extern "C" const ImagePlugin fulgur_images{decode};

}  // namespace fulgur::detail
