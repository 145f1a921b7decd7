#pragma once

#include <string>

#include <fulgur/loggers/logger.h>

namespace fulgur::detail {

/// The bytes of a PNG file. Throws if the image's bytes don't fit its size.
std::string encode_png(const Image& image);

}  // namespace fulgur::detail
