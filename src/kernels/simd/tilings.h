// Winograd's F(m, r) makes m outputs of a filter of r taps with m + r - 1 multiplications (Lavin and Gray, 2016). Tiles
// and filters are mapped to that many numbers each, which are called planes. With `*` taken plane by plane,
//
//   result(filter(w) * image(x))            is the convolution, and
//   filter_back(result_back(g) * image(x))  is the filter's gradient, where each `_back` is the transposed map.
//
// In two dimensions, each map is applied along both.
#include <span>

#include "kernels/simd/vectors.h"

#if defined(FULGUR_SIMD_TILINGS) == defined(HWY_TARGET_TOGGLE)
#ifdef FULGUR_SIMD_TILINGS
#undef FULGUR_SIMD_TILINGS
#else
#define FULGUR_SIMD_TILINGS
#endif

namespace fulgur::detail::HWY_NAMESPACE {

/// Rectangles of vectors in memory. The strides count floats, and may be negative.
struct Rectangles {
  float* data;
  Index down;
  Index across;
  Index next;
};

struct Extent {
  Index rows;
  Index columns;

  Index area() const { return rows * columns; }
  bool operator==(const Extent&) const = default;
};

struct Tiling {
  using Map = void (*)(Rectangles from, Rectangles to, Index count);

  Extent taps;
  Extent outputs;
  /// Also of the input that a tile reads.
  Extent planes;
  Map image;
  Map filter;
  Map result;
  Map result_back;
  Map filter_back;
};

std::span<const Tiling> tilings();

}  // namespace fulgur::detail::HWY_NAMESPACE

#endif
