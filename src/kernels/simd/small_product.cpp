// A product that takes no longer than a call of oneDNN does. Each element is summed in the order of the depth.
#include "kernels/matrices.h"

#define HWY_TARGET_INCLUDE "kernels/simd/small_product.cpp"
#include "kernels/simd/entries.h"
#include "kernels/simd/transpose.h"

HWY_BEFORE_NAMESPACE();
namespace fulgur::detail::HWY_NAMESPACE {
namespace {

/// A tile's sums stay in registers, of which AVX-512 has 32 and AVX2 16.
constexpr Index most_vectors = lanes == 8 ? 2 : 4;
constexpr Index panel_width = most_vectors * lanes;
constexpr Index panel_depth = 128;

float* data_of(const Matrices& matrices) { return static_cast<float*>(matrices.data); }

/// `Rows` rows of a product whose columns fill `Vectors` vectors, the last of them to the part `last`.
template <Index Rows, Index Vectors, class Part>
void multiply_tile(const Product& product, Index row, Part last) {
  const auto with_part = [&](auto vector, const auto& code) FULGUR_INLINE {
    if constexpr (vector + 1 == Vectors)
      return code(last);
    else
      return code(Whole());
  };
  const auto for_each = [](const auto& body) FULGUR_INLINE {
    unrolled<Rows>([&](auto i) FULGUR_INLINE { unrolled<Vectors>([&](auto j) FULGUR_INLINE { body(i, j); }); });
  };
  const auto get = [&](const float* from, auto j) FULGUR_INLINE {
    return with_part(j, [&](auto part) FULGUR_INLINE { return load(from + j * lanes, part); });
  };
  const Matrices left = product.left.from(0, row, 0);
  const Index stride = product.result.row_stride;
  float* const result = data_of(product.result) + row * stride;
  std::array<std::array<Vector, Vectors>, Rows> sums;
  for_each([&](Index i, auto j) FULGUR_INLINE {
    sums[i][j] = product.bias.data ? get(data_of(product.bias), j) : all(0);
    if (product.accumulates) sums[i][j] += get(result + i * stride, j);
  });
  const float* factors = data_of(left);
  const float* right = data_of(product.right);
  for (Index k = 0; k < product.depth; ++k, factors += left.column_stride, right += product.right.row_stride) {
    std::array<Vector, Vectors> others;
    unrolled<Vectors>([&](auto j) FULGUR_INLINE { others[j] = get(right, j); });
    for_each([&](Index i, Index j)
                 FULGUR_INLINE { sums[i][j] = hn::MulAdd(all(factors[i * left.row_stride]), others[j], sums[i][j]); });
  }
  for_each([&](Index i, auto j) FULGUR_INLINE {
    with_part(j, [&](auto part) FULGUR_INLINE { store(sums[i][j], result + i * stride + j * lanes, part); });
  });
}

/// The right operand has contiguous rows of at most `Vectors` vectors.
template <Index Vectors>
void multiply_panel(const Product& product) {
  if constexpr (Vectors > 1) {
    if (product.columns <= (Vectors - 1) * lanes) return multiply_panel<Vectors - 1>(product);
  }
  constexpr Index rows = Vectors == 1 ? 8 : 4;
  const auto run = [&](auto last) {
    Index row = 0;
    for (; row + rows <= product.rows; row += rows) multiply_tile<rows, Vectors>(product, row, last);
    for (; row < product.rows; ++row) multiply_tile<1, Vectors>(product, row, last);
  };
  product.columns == Vectors* lanes ? run(Whole()) : run(First{product.columns % lanes});
}

}  // namespace

void multiply_small(const Product& product) {
  alignas(Vector) std::array<float, panel_depth * panel_width> turned;
  for (Index matrix = 0; matrix < product.batch; ++matrix) {
    const Product one = product.part(&Product::batch, matrix, 1);
    for (Index first = 0; first < one.columns; first += panel_width) {
      const Product columns = one.part(&Product::columns, first, panel_width);
      for (Index k = 0; k < one.depth; k += panel_depth) {
        Product panel = columns.part(&Product::depth, k, panel_depth);
        if (panel.right.column_stride != 1) {
          transpose(data_of(panel.right), panel.right.column_stride, turned.data(), panel_width, panel.columns,
                    panel.depth);
          panel.right = {turned.data(), panel_width};
        }
        multiply_panel<most_vectors>(panel);
      }
    }
  }
}

}  // namespace fulgur::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
