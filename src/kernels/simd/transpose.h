#include "kernels/simd/vectors.h"

#if defined(FULGUR_SIMD_TRANSPOSE) == defined(HWY_TARGET_TOGGLE)
#ifdef FULGUR_SIMD_TRANSPOSE
#undef FULGUR_SIMD_TRANSPOSE
#else
#define FULGUR_SIMD_TRANSPOSE
#endif

HWY_BEFORE_NAMESPACE();
namespace fulgur::detail::HWY_NAMESPACE {

/// Transposes a square of as many vectors as one has lanes. `get(i)` gives its rows, and `put(i, v)` takes its columns.
HWY_INLINE void transpose_square(const auto& get, const auto& put) {
  std::array<Vector, lanes> square;
  unrolled<lanes>([&](Index i) FULGUR_INLINE { square[i] = get(i); });
  // Each perfect shuffle rotates the bits of an element's place by one.
  unrolled<hwy::FloorLog2(lanes)>([&](Index /*round*/) FULGUR_INLINE {
    std::array<Vector, lanes> next;
    unrolled<lanes / 2>([&](Index i) FULGUR_INLINE {
      next[2 * i] = hn::InterleaveWholeLower(floats, square[i], square[i + lanes / 2]);
      next[2 * i + 1] = hn::InterleaveWholeUpper(floats, square[i], square[i + lanes / 2]);
    });
    unrolled<lanes>([&](Index i) FULGUR_INLINE { square[i] = next[i]; });
  });
  unrolled<lanes>([&](Index i) FULGUR_INLINE { put(i, square[i]); });
}

enum class Writing { Sets, Adds };

/// Writes the columns of a matrix as the rows of another. The strides are those from row to row.
template <Writing How = Writing::Sets, class From, class To>
void transpose(const From* from, Index from_stride, To* to, Index to_stride, Index rows, Index columns) {
  for_vectors(0, rows, [&](Index row, auto down) {
    for_vectors(0, columns, [&](Index column, auto across) {
      transpose_square(
          [&](Index i) FULGUR_INLINE {
            return i < count_of(down) ? load(from + (row + i) * from_stride + column, across) : all(0);
          },
          [&](Index i, Vector vector) FULGUR_INLINE {
            if (i >= count_of(across)) return;
            To* const place = to + (column + i) * to_stride + row;
            store(How == Writing::Adds ? vector + load(place, down) : vector, place, down);
          });
    });
  });
}

}  // namespace fulgur::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
