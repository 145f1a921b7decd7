// Convolutions in which each channel has a filter of its own. They are little work for their memory, so what counts is
// that the images are moved to vectors across the channels within the cache.
#define HWY_TARGET_INCLUDE "kernels/simd/depthwise.cpp"
#include "kernels/simd/convolution.h"
#include "kernels/simd/patch.h"

HWY_BEFORE_NAMESPACE();
namespace fulgur::detail::HWY_NAMESPACE {
namespace {

/// Pixels that are summed at once, since each sum has to wait for its last term.
constexpr Index abreast = 4;

/// Each tap's weights as a row across the channels, which is padded to whole vectors.
Tensor by_taps(const Tensor& weight) {
  const Tensor rows = at::zeros({weight.numel() / weight.size(0), round_up(weight.size(0), lanes)}, at::kFloat);
  rows.narrow(1, 0, weight.size(0)).copy_(weight.flatten(1).t());
  return rows;
}

/// Each pass multiplies by the zeros around an image, and so would find NaN in more places than LibTorch does.
bool is_finite(const Tensor& tensor) { return std::isfinite(tensor.sum().item<float>()); }

/// What one output reads: at `place` from its own corner in the input's patch, with the weights of `tap`.
struct Term {
  Index place;
  Index tap;
};

/// Computes `count` outputs, which are `step` apart, from inputs that are `input_step` apart. The patches have room for
/// some more.
void convolve_row(const float* input, Index input_step, std::span<const Term> terms, const float* weights,
                  float* output, Index step, Index count) {
  for (Index done = 0; done < count; done += abreast, input += abreast * input_step, output += abreast * step) {
    std::array<Vector, abreast> sums;
    unrolled<abreast>([&](Index i) FULGUR_INLINE { sums[i] = all(0); });
    for (const Term& term : terms) {
      const Vector weight = load(weights + term.tap);
      unrolled<abreast>([&](Index i) FULGUR_INLINE {
        sums[i] = hn::MulAdd(load(input + term.place + i * input_step), weight, sums[i]);
      });
    }
    unrolled<abreast>([&](Index i) FULGUR_INLINE { store(sums[i], output + i * step); });
  }
}

HWY_INLINE Vector dot_of_rows(const float* input, Index input_step, const float* grad, Index count) {
  std::array<Vector, abreast> sums;
  unrolled<abreast>([&](Index i) FULGUR_INLINE { sums[i] = all(0); });
  for (Index done = 0; done < count; done += abreast, input += abreast * input_step, grad += abreast * lanes) {
    unrolled<abreast>([&](Index i) FULGUR_INLINE {
      sums[i] = hn::MulAdd(load(input + i * input_step), load(grad + i * lanes), sums[i]);
    });
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/// The input that a band of the output reads, and the terms of each output.
struct Window {
  Window(const Convolution& shape, const Tensor& images, Rows rows)
      : patch(images, shape.down.place(rows.first, 0), -shape.across.padding, shape.down.span(rows.count),
              shape.across.input + 2 * shape.across.padding + abreast * shape.across.stride) {
    for (Index tap = 0; tap < shape.taps(); ++tap) {
      const float* const pixel =
          patch.at(tap / shape.across.filter * shape.down.dilation, tap % shape.across.filter * shape.across.dilation);
      terms.push_back({pixel - patch.at(0, 0), tap * round_up(shape.inputs, lanes)});
    }
  }

  Patch patch;
  std::vector<Term> terms;
};

class Depthwise final : public ConvolutionAlgorithm {
 public:
  bool forward(const Convolution& shape, const Tensor& input, const Tensor& weight, const Tensor& bias,
               const Tensor& output) const override {
    const Tensor weights = by_taps(weight);
    if (!is_finite(weights)) return false;
    const Index width = output.size(3);
    for_patches(output, width + shape.down.stride * input.size(3), [&](Rows rows, const auto& for_each) {
      const Window from(shape, input, rows);
      const Patch to(output, rows.first, 0, rows.count, width + abreast);
      for_each([&](Index image, Index channel) {
        from.patch.read(image, channel);
        for (Index row = 0; row < rows.count; ++row) {
          convolve_row(from.patch.at(row * shape.down.stride, 0), shape.across.stride * lanes, from.terms,
                       reading<float>(weights) + channel, to.at(row, 0), lanes, width);
        }
        to.write(image, channel, reading<float>(bias));
      });
    });
    return true;
  }

  // At a stride of s, every s-th pixel of a row gets its gradient through the same taps.
  bool to_input(const Convolution& shape, const Tensor& grad, const Tensor& weight,
                const Tensor& input_grad) const override {
    const auto& [down, across] = std::tie(shape.down, shape.across);
    const Tensor weights = by_taps(weight);
    if (!is_finite(weights)) return false;
    for_patches(input_grad, 2 * across.input, [&](Rows rows, const auto& for_each) {
      const Index top = rows.first / down.stride - down.span(1);
      const Index left = -across.span(1);
      const Patch from(grad, top, left, (rows.first + rows.count + down.padding) / down.stride + 1 - top,
                       std::max(across.output(), (across.input + across.padding) / across.stride) + abreast + 1 - left);
      const Patch to(input_grad, rows.first, 0, rows.count, across.input + abreast * across.stride);
      std::vector<std::vector<Term>> terms(rows.count * across.stride);
      for (Index next = 0; next < std::ssize(terms) * shape.taps(); ++next) {
        const Index line = next / shape.taps();
        const Index tap = next % shape.taps();
        const Index y = rows.first + line / across.stride - down.place(0, tap / across.filter);
        const Index x = line % across.stride - across.place(0, tap % across.filter);
        if (y % down.stride == 0 && x % across.stride == 0)
          terms[line].push_back(
              {from.at(y / down.stride - top, x / across.stride - left) - from.at(0, 0), tap * weights.size(1)});
      }
      for_each([&](Index image, Index channel) {
        from.read(image, channel);
        for (Index line = 0; line < std::ssize(terms); ++line) {
          const Index first = line % across.stride;
          convolve_row(from.at(0, 0), lanes, terms[line], reading<float>(weights) + channel,
                       to.at(line / across.stride, first), across.stride * lanes,
                       divide_up(across.input - first, across.stride));
        }
        to.write(image, channel);
      });
    });
    return true;
  }

  bool to_weight(const Convolution& shape, const Tensor& grad, const Tensor& input,
                 const Tensor& weight_grad) const override {
    const Tensor sums = at::zeros({shape.images, shape.taps(), round_up(shape.inputs, lanes)}, at::kFloat);
    const Index width = grad.size(3);
    const Index step = shape.across.stride * lanes;
    for_patches(grad, width + shape.down.stride * input.size(3), [&](Rows rows, const auto& for_each) {
      const Window from(shape, input, rows);
      const Patch grads(grad, rows.first, 0, rows.count, width + abreast);
      for_each([&](Index image, Index channel) {
        from.patch.read(image, channel);
        grads.read(image, channel);
        float* const totals = writing<float>(sums) + image * sums.stride(0) + channel;
        for (Index row = 0; row < rows.count; ++row) {
          for (const Term& term : from.terms) {
            const float* const pixels = from.patch.at(row * shape.down.stride, 0) + term.place;
            store(load(totals + term.tap) + dot_of_rows(pixels, step, grads.at(row, 0), width), totals + term.tap);
          }
        }
      });
    });
    weight_grad.flatten(1).copy_(sums.sum(0).narrow(1, 0, shape.inputs).t());
    return is_finite(weight_grad);
  }
};

}  // namespace

const ConvolutionAlgorithm* depthwise_for(const Convolution& shape) {
  static constexpr Depthwise depthwise;
  const bool is_depthwise = shape.groups == shape.inputs && shape.groups == shape.outputs && shape.groups >= 8;
  return is_depthwise && shape.format == at::MemoryFormat::Contiguous ? &depthwise : nullptr;
}

}  // namespace fulgur::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
