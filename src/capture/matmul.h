// A matrix product for small matrices, on one thread. It has one stated order of additions, so that it can stand in for
// a BLAS that has the same.
#pragma once

#include <cstdint>

namespace fulgur::detail {

struct Matrix {
  const float* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
};

struct MatmulShape {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  /// The products of this many steps along the depth are summed from zero, in order and fused, and then added to the
  /// result.
  std::int64_t block;
};

/// It needs AVX-512, a multiple of 16 columns, blocks of at most 512, and a `right` whose rows or columns are
/// contiguous.
bool can_matmul(const MatmulShape& shape, const Matrix& right);
/// Gives the contiguous `result` the product, added to the row `bias` unless that is null.
void matmul(const MatmulShape& shape, const Matrix& left, const Matrix& right, const float* bias, float* result);

}  // namespace fulgur::detail
