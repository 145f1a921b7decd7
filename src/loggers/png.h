#pragma once

#include <string>

#include <fulgur/loggers/logger.h>

#include "base/plugin.h"

namespace fulgur::detail {

struct PngPlugin {
  static constexpr PluginInfo info{"png", "log_image", "libpng"};

  std::string (*encode)(const Image& image);
};

/// The bytes of a PNG file. Throws if the image's bytes don't fit its size.
inline std::string encode_png(const Image& image) { return plugin<PngPlugin>().encode(image); }

}  // namespace fulgur::detail
