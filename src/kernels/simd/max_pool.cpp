// Max pooling of contiguous images, for which LibTorch branches at each tap.
#include "kernels/axis.h"

#define HWY_TARGET_INCLUDE "kernels/simd/max_pool.cpp"
#include "kernels/simd/entries.h"
#include "kernels/simd/patch.h"

HWY_BEFORE_NAMESPACE();
namespace fulgur::detail::HWY_NAMESPACE {
namespace {

/// As in LibTorch, the first of equal ones wins, and the last NaN.
void pool(const Axis& down, const Axis& across, Rows rows, const Patch& input, const Patch& largest,
          const Patch& indices) {
  const auto index_at = [&](Index y, Index x) { return all(static_cast<float>(y * across.input + x)); };
  for (Index row = 0; row < rows.count; ++row) {
    const Index top = down.place(rows.first + row, 0);
    for (Index column = 0, columns = across.output(); column < columns; ++column) {
      const Index left = across.place(column, 0);
      Vector best = all(-infinity);
      Vector index = index_at(std::max<Index>(top, 0), std::max<Index>(left, 0));
      for (Index i = 0; i < down.filter; ++i) {
        for (Index j = 0; j < across.filter; ++j) {
          const Vector value = load(input.at(row * down.stride + i, column * across.stride + j));
          const auto wins = hn::Or(value > best, hn::IsNaN(value));
          best = hn::IfThenElse(wins, value, best);
          index = hn::IfThenElse(wins, index_at(top + i, left + j), index);
        }
      }
      store(best, largest.at(row, column));
      store(index, indices.at(row, column));
    }
  }
}

bool max_pool(Results& results, const Tensor& x, at::IntArrayRef window, at::IntArrayRef stride,
              at::IntArrayRef padding, at::IntArrayRef dilation, bool ceil_mode) {
  const bool is_dense = dilation == at::IntArrayRef{1} || dilation == at::IntArrayRef{1, 1};
  if (!suits_patches(x) || !is_dense || x.size(2) * x.size(3) > 1 << 24) return false;
  const auto down = pool_axis(0, x.size(2), window, stride, padding, ceil_mode);
  const auto across = pool_axis(1, x.size(3), window, stride, padding, ceil_mode);
  if (!down || !across) return false;
  const std::array sizes{x.size(0), x.size(1), down->output(), across->output()};
  const Tensor y = results.add(sizes, x.scalar_type());
  const Tensor places = results.add(sizes, at::kLong);
  if (!results.fit()) return false;
  const Index width = across->input + 2 * across->padding;
  for_patches(y, down->stride * width, [&](Rows rows, const auto& for_each) {
    const Patch input(x, down->place(rows.first, 0), -across->padding, down->span(rows.count), width, -infinity);
    const Patch largest(y, rows.first, 0, rows.count, sizes[3]);
    const Patch indices(places, rows.first, 0, rows.count, sizes[3]);
    for_each([&](Index image, Index channel) {
      input.read(image, channel);
      pool(*down, *across, rows, input, largest, indices);
      largest.write(image, channel);
      indices.write_as<Index>(image, channel);
    });
  });
  return true;
}

}  // namespace

void add_max_pool() { add_override("aten::max_pool2d_with_indices", boxed<max_pool>); }

}  // namespace fulgur::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
