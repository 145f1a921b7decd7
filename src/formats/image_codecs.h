#pragma once

#include <cstdint>
#include <filesystem>

#include "base/plugin.h"
#include "formats/bitmap.h"

namespace fulgur::detail {

struct ImagePlugin {
  static constexpr PluginInfo info{"images", "ImageFolder", "libjpeg-turbo"};

  Bitmap (*read)(const std::filesystem::path& path, std::int64_t max_pixels, bool turns);
};

inline void require_image_codecs() { plugin<ImagePlugin>(); }

/// The pixels of PIL's `Image.open(path).convert("RGB")`. But 16-bit grey keeps its upper byte, and if it `turns`,
/// a JPEG is turned as its EXIF data says. The content tells JPEG from PNG. Its errors speak of "it".
inline Bitmap read_image(const std::filesystem::path& path, std::int64_t max_pixels, bool turns) {
  return plugin<ImagePlugin>().read(path, max_pixels, turns);
}

}  // namespace fulgur::detail
