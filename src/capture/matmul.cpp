#include "capture/matmul.h"

#ifdef __x86_64__

#include <algorithm>
#include <array>
#include <immintrin.h>

#define FULGUR_AVX512 [[gnu::target("avx512f")]]

// NOLINTBEGIN(portability-simd-intrinsics, modernize-avoid-c-arrays): std::array drops a vector type's attributes
namespace fulgur::detail {
namespace {

constexpr std::int64_t lanes = 16;
/// The sums of a tile take 24 of the 32 registers.
constexpr int tile_rows = 6;
constexpr int tile_vectors = 4;
constexpr std::int64_t panel_width = lanes * tile_vectors;
constexpr std::int64_t longest_block = 512;

/// One block of the depth, for up to `panel_width` columns.
struct Panel {
  Matrix left;
  /// A row for each step along the depth.
  const float* right;
  std::int64_t depth;
  /// What the sums are added to: the result itself, or the bias for all rows, or zeros.
  Matrix earlier;
  float* result;
  std::int64_t result_stride;
};

template <int Rows, int Vectors>
FULGUR_AVX512 void multiply_tile(const Panel& panel, std::int64_t first_row) {
  __m512 sums[Rows][Vectors] = {};
  const float* left = panel.left.data + first_row * panel.left.row_stride;
  for (std::int64_t step = 0; step < panel.depth; ++step, left += panel.left.column_stride) {
#pragma GCC unroll 6
    for (int row = 0; row < Rows; ++row) {
      const __m512 factor = _mm512_set1_ps(left[row * panel.left.row_stride]);
#pragma GCC unroll 4
      for (int i = 0; i < Vectors; ++i)
        sums[row][i] =
            _mm512_fmadd_ps(factor, _mm512_load_ps(panel.right + step * panel_width + i * lanes), sums[row][i]);
    }
  }
#pragma GCC unroll 6
  for (int row = 0; row < Rows; ++row) {
    const float* earlier = panel.earlier.data + (first_row + row) * panel.earlier.row_stride;
#pragma GCC unroll 4
    for (int i = 0; i < Vectors; ++i)
      _mm512_storeu_ps(panel.result + (first_row + row) * panel.result_stride + i * lanes,
                       _mm512_loadu_ps(earlier + i * lanes) + sums[row][i]);
  }
}

template <int Vectors>
FULGUR_AVX512 void multiply_panel(const Panel& panel, std::int64_t rows) {
  std::int64_t row = 0;
  for (; row + tile_rows <= rows; row += tile_rows) multiply_tile<tile_rows, Vectors>(panel, row);
  for (; row + 2 <= rows; row += 2) multiply_tile<2, Vectors>(panel, row);
  if (row < rows) multiply_tile<1, Vectors>(panel, row);
}

/// Writes up to 16 steps of 16 contiguous columns as rows of a panel. Four rounds of interleaving transpose them.
FULGUR_AVX512 void transpose_square(const float* columns, std::int64_t column_stride, std::int64_t steps, float* rows) {
  const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(lanes / 2));
  const auto mask = static_cast<__mmask16>((1U << steps) - 1);
  __m512 square[2][lanes];
#pragma GCC unroll 16
  for (int i = 0; i < lanes; ++i) square[0][i] = _mm512_maskz_loadu_ps(mask, columns + i * column_stride);
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
    const __m512* from = square[round % 2];
#pragma GCC unroll 16
    for (int i = 0; i < lanes; ++i)
      square[1 - round % 2][i] = _mm512_permutex2var_ps(from[i / 2], i % 2 == 0 ? low : high, from[i / 2 + lanes / 2]);
  }
#pragma GCC unroll 16
  for (int i = 0; i < lanes; ++i) _mm512_store_ps(rows + i * panel_width, square[0][i]);
}

FULGUR_AVX512 void pack(const Matrix& right, std::int64_t depth, std::int64_t width, float* panel) {
  const std::int64_t steps_at_once = right.column_stride == 1 ? 1 : lanes;
  for (std::int64_t step = 0; step < depth; step += steps_at_once) {
    for (std::int64_t column = 0; column < width; column += lanes) {
      const float* from = right.data + step * right.row_stride + column * right.column_stride;
      float* to = panel + step * panel_width + column;
      steps_at_once == 1 ? _mm512_store_ps(to, _mm512_loadu_ps(from))
                         : transpose_square(from, right.column_stride, std::min(steps_at_once, depth - step), to);
    }
  }
}

Matrix from_on(const Matrix& matrix, std::int64_t row, std::int64_t column) {
  return {matrix.data + row * matrix.row_stride + column * matrix.column_stride, matrix.row_stride,
          matrix.column_stride};
}

}  // namespace

bool can_matmul(const MatmulShape& shape, const Matrix& right) {
  return __builtin_cpu_supports("avx512f") && shape.columns % lanes == 0 && shape.depth > 0 &&
         shape.block <= longest_block && (right.row_stride == 1 || right.column_stride == 1);
}

void matmul(const MatmulShape& shape, const Matrix& left, const Matrix& right, const float* bias, float* result) {
  static constexpr std::array<float, panel_width> zeros{};
  static constexpr std::array by_vectors{multiply_panel<1>, multiply_panel<2>, multiply_panel<3>, multiply_panel<4>};
  alignas(64) float packed[longest_block * panel_width];
  for (std::int64_t column = 0; column < shape.columns; column += panel_width) {
    const std::int64_t width = std::min<std::int64_t>(panel_width, shape.columns - column);
    for (std::int64_t step = 0; step < shape.depth; step += shape.block) {
      const std::int64_t depth = std::min(shape.block, shape.depth - step);
      pack(from_on(right, step, column), depth, width, packed);
      const Matrix start{bias ? bias + column : zeros.data(), 0, 1};
      const Matrix earlier = step == 0 ? start : Matrix{result + column, shape.columns, 1};
      by_vectors.at(width / lanes - 1)({from_on(left, 0, step), packed, depth, earlier, result + column, shape.columns},
                                       shape.rows);
    }
  }
}

}  // namespace fulgur::detail
// NOLINTEND(portability-simd-intrinsics, modernize-avoid-c-arrays)

#else

namespace fulgur::detail {

bool can_matmul(const MatmulShape& /*shape*/, const Matrix& /*right*/) { return false; }
void matmul(const MatmulShape& /*shape*/, const Matrix& /*left*/, const Matrix& /*right*/, const float* /*bias*/,
            float* /*result*/) {}

}  // namespace fulgur::detail

#endif
