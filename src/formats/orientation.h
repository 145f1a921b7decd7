// A camera stores a photo as its sensor saw it, and notes in the EXIF data which way is up.
#pragma once

#include <string_view>

#include "formats/bitmap.h"

namespace fulgur::detail {

/// `image` as a viewer shows it. `exif` starts at the TIFF header, and may be empty or damaged.
Bitmap upright(Bitmap image, std::string_view exif);

}  // namespace fulgur::detail
