#pragma once

#include "formats/image.h"

namespace fulgur::detail {

/// A copy of `window`, which is black where it reaches beyond the image.
Image crop(const Image& image, const Window& window);

/// The pixels of PIL's `image.resize(size, BILINEAR).crop(window)`. Only those are computed.
Image resize(const Image& image, Extent size, const Window& window);

}  // namespace fulgur::detail
