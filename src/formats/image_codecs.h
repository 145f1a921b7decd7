#pragma once

#include <cstdint>
#include <filesystem>

#include "formats/bitmap.h"

namespace fulgur::detail {

/// Throws if Fulgur was built without libjpeg-turbo and libpng.
void require_image_codecs();

/// The pixels of PIL's `Image.open(path).convert("RGB")`. But 16-bit grey keeps its upper byte, and if it `turns`,
/// a JPEG is turned as its EXIF data says. The content tells JPEG from PNG. Its errors speak of "it".
Bitmap read_image(const std::filesystem::path& path, std::int64_t max_pixels, bool turns);

}  // namespace fulgur::detail
