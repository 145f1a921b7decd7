// Upsampling and average pooling of contiguous images, which LibTorch does one element at a time.
#include "kernels/resampling.h"

#define HWY_TARGET_INCLUDE "kernels/simd/resampling.cpp"
#include "kernels/simd/entries.h"
#include "kernels/simd/patch.h"

HWY_BEFORE_NAMESPACE();
namespace fulgur::detail::HWY_NAMESPACE {
namespace {

using at::IntArrayRef;
using Map = std::optional<Resampling>;
using Scale = std::optional<double>;

Rows rows_read(const Resampling& map, Rows outputs) {
  Index first = map.inputs - 1;
  Index last = 0;
  for (const auto& taps : std::span(map.taps).subspan(outputs.first, outputs.count)) {
    if (!taps.empty()) std::tie(first, last) = std::pair(std::min(first, taps.front().place), taps.back().place);
  }
  return {first, std::max<Index>(last - first + 1, 1)};
}

bool resample(Results& results, const Tensor& given, const Map& down, const Map& across) {
  if (!down || !across || down->inputs != given.size(2) || across->inputs != given.size(3)) return false;
  const Tensor x = given.contiguous();
  const Tensor y = results.add({x.size(0), x.size(1), down->outputs(), across->outputs()}, x.scalar_type());
  if (!results.fit()) return false;
  for_patches(y, y.size(3) + x.size(2) * x.size(3) / y.size(2), [&](Rows rows, const auto& for_each) {
    const Rows read = rows_read(*down, rows);
    const Patch input(x, read.first, 0, read.count, x.size(3));
    const Patch output(y, rows.first, 0, rows.count, y.size(3));
    for_each([&](Index image, Index channel) {
      input.read(image, channel);
      for (Index row = 0; row < rows.count; ++row) {
        const std::span above(down->taps[rows.first + row]);
        float* pixel = output.at(row, 0);
        for (const auto& beside : across->taps) {
          Vector sum = all(0);
          for (const auto [i, height] : above) {
            for (const auto [j, width] : beside)
              sum = hn::MulAdd(load(input.at(i - read.first, j)), all(height * width), sum);
          }
          store(sum, std::exchange(pixel, pixel + lanes));
        }
      }
      output.write(image, channel);
    });
  });
  return true;
}

/// A gradient is often a part of a larger one, whose channels were joined.
bool resample_back(Results& results, const Tensor& grad, IntArrayRef input_sizes, const Map& down, const Map& across) {
  return down && across && have_tuned_type(grad) && grad.dim() == 4 && grad.size(1) >= 8 &&
         grad.suggest_memory_format() == at::MemoryFormat::Contiguous &&
         grad.sizes().slice(0, 2) == input_sizes.slice(0, 2) &&
         resample(results, grad, down->transposed(), across->transposed());
}

bool upsample_nearest(Results& results, const Tensor& x, IntArrayRef to, Scale down, Scale across) {
  return suits_patches(x) && to.size() == 2 &&
         resample(results, x, nearest(x.size(2), to[0], down), nearest(x.size(3), to[1], across));
}

bool upsample_nearest_backward(Results& results, const Tensor& grad, IntArrayRef to, IntArrayRef from, Scale down,
                               Scale across) {
  return to.size() == 2 && from.size() == 4 &&
         resample_back(results, grad, from, nearest(from[2], to[0], down), nearest(from[3], to[1], across));
}

bool upsample_bilinear(Results& results, const Tensor& x, IntArrayRef to, bool aligns, Scale down, Scale across) {
  return suits_patches(x) && to.size() == 2 &&
         resample(results, x, linear(x.size(2), to[0], down, aligns), linear(x.size(3), to[1], across, aligns));
}

bool upsample_bilinear_backward(Results& results, const Tensor& grad, IntArrayRef to, IntArrayRef from, bool aligns,
                                Scale down, Scale across) {
  return to.size() == 2 && from.size() == 4 &&
         resample_back(results, grad, from, linear(from[2], to[0], down, aligns),
                       linear(from[3], to[1], across, aligns));
}

/// `grad` is undefined in the forward pass.
bool average_pool_backward(Results& results, const Tensor& grad, const Tensor& x, IntArrayRef window,
                           IntArrayRef stride, IntArrayRef padding, bool ceil_mode, bool counts_padding,
                           std::optional<Index> divisor) {
  if (!suits_patches(x) || !have_tuned_type(x, grad) || divisor) return false;
  const auto along = [&](Index dim) {
    return average(pool_axis(dim, x.size(2 + dim), window, stride, padding, ceil_mode), counts_padding);
  };
  return grad.defined() ? resample_back(results, grad, x.sizes(), along(0), along(1))
                        : resample(results, x, along(0), along(1));
}

bool average_pool(Results& results, const Tensor& x, IntArrayRef window, IntArrayRef stride, IntArrayRef padding,
                  bool ceil_mode, bool counts_padding, std::optional<Index> divisor) {
  return average_pool_backward(results, {}, x, window, stride, padding, ceil_mode, counts_padding, divisor);
}

}  // namespace

void add_resampling() {
  add_override("aten::avg_pool2d", boxed<average_pool>);
  add_override("aten::avg_pool2d_backward", boxed<average_pool_backward>);
  add_override("aten::upsample_bilinear2d", boxed<upsample_bilinear>);
  add_override("aten::upsample_bilinear2d_backward", boxed<upsample_bilinear_backward>);
  add_override("aten::upsample_nearest2d", boxed<upsample_nearest>);
  add_override("aten::upsample_nearest2d_backward", boxed<upsample_nearest_backward>);
}

}  // namespace fulgur::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
