// A convolution with filters of one pixel is a matrix product for each image, on the tensors as they lie.
#define HWY_TARGET_INCLUDE "kernels/simd/pointwise.cpp"
#include "kernels/simd/convolution.h"

namespace fulgur::detail::HWY_NAMESPACE {
namespace {

/// Each image as a matrix of channels by pixels.
Tensor by_images(const Tensor& images) { return images.flatten(2); }

bool apply(const Tensor& matrix, const Tensor& from, const Tensor& to) {
  Tensor result = by_images(to);
  at::bmm_out(result, matrix.expand({from.size(0), -1, -1}), by_images(from));
  return true;
}

class Pointwise final : public ConvolutionAlgorithm {
 public:
  bool forward(const Convolution& /*shape*/, const Tensor& input, const Tensor& weight, const Tensor& bias,
               const Tensor& output) const override {
    apply(weight.flatten(1), input, output);
    if (bias.defined()) by_images(output).add_(bias.to(output.scalar_type()).unsqueeze(1));
    return true;
  }

  bool to_input(const Convolution& /*shape*/, const Tensor& grad, const Tensor& weight,
                const Tensor& input_grad) const override {
    return apply(weight.flatten(1).t(), grad, input_grad);
  }

  bool to_weight(const Convolution& shape, const Tensor& grad, const Tensor& input,
                 const Tensor& weight_grad) const override {
    const Matrices grads = matrices_of(by_images(grad));
    const Matrices inputs = matrices_of(by_images(input)).transposed();
    const Index shares = all_threads_or_one(shape.images, divide_up(shape.outputs, shape.output_pixels()));
    return sum_over_parts(shape.images, shares, 1, weight_grad, [&](const Summand& summand) {
      multiply({.rows = shape.outputs,
                .columns = shape.inputs,
                .depth = shape.output_pixels(),
                .left = grads.from(summand.part, 0, 0),
                .right = inputs.from(summand.part, 0, 0),
                .result = {summand.sums, shape.inputs},
                .accumulates = summand.adds});
      return true;
    });
  }
};

}  // namespace

const ConvolutionAlgorithm* pointwise_for(const Convolution& shape) {
  static constexpr Pointwise pointwise;
  const auto is_plain = [](const Axis& axis) { return axis.filter == 1 && axis.stride == 1 && axis.padding == 0; };
  // Without a batch of some size, the ops above take longer than the product.
  const bool is_large = shape.images * shape.output_pixels() > 64;
  return is_large && shape.format == at::MemoryFormat::Contiguous && shape.groups == 1 && is_plain(shape.down) &&
                 is_plain(shape.across)
             ? &pointwise
             : nullptr;
}

}  // namespace fulgur::detail::HWY_NAMESPACE
