#pragma once

#include "formats/bitmap.h"

namespace fulgur::detail {

/// A copy of `window`, which is black where it reaches beyond the image.
Bitmap crop(const Bitmap& image, const Window& window);

/// The pixels of PIL's `image.resize(size, BILINEAR).crop(window)`. Only those are computed.
Bitmap resize(const Bitmap& image, Extent size, const Window& window);

}  // namespace fulgur::detail
