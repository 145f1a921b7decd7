// Chooses an algorithm for a convolution by its shape. The results are laid out as LibTorch's are.
#include <atomic>

#define HWY_TARGET_INCLUDE "kernels/simd/convolution.cpp"
#include "kernels/simd/convolution.h"
#include "kernels/simd/entries.h"
#include "kernels/simd/transpose.h"

HWY_BEFORE_NAMESPACE();
namespace fulgur::detail::HWY_NAMESPACE {
namespace {

using at::IntArrayRef;
using at::MemoryFormat;

/// The arguments of both ops.
struct Layer {
  const Tensor& input;
  const Tensor& weight;
  IntArrayRef stride;
  IntArrayRef padding;
  IntArrayRef dilation;
  bool is_transposed;
  IntArrayRef output_padding;
  Index groups;

  /// A convolution in one dimension is one of images with a single row. A transposed one is the backward pass of
  /// another, from its output to its input, and has that one's shape.
  std::optional<Convolution> shape(bool goes_to_input) const {
    const Index dims = input.dim() - 2;
    const auto is_for_each_side = [&](IntArrayRef sizes) { return std::ssize(sizes) == dims || sizes.size() == 1; };
    if (!have_tuned_type(input, weight) || dims < 1 || dims > 2 || weight.dim() != input.dim() || groups < 1 ||
        weight.size(0) % groups != 0 || input.size(1) != (is_transposed ? weight.size(0) : weight.size(1) * groups) ||
        !std::ranges::all_of(std::array{stride, padding, dilation, output_padding}, is_for_each_side))
      return std::nullopt;
    std::array<Axis, 2> axes{Axis{1, 1, 1, 0, 1}};
    for (Index dim = 0; dim < dims; ++dim) {
      Axis& axis = axes[2 - dims + dim];
      const auto at = [&](IntArrayRef sizes) { return sizes[dim % sizes.size()]; };
      axis = {input.size(2 + dim), weight.size(2 + dim), at(stride), at(padding), at(dilation)};
      const Index extra = at(output_padding);
      if (is_transposed) axis.input = axis.span(axis.input) - 2 * axis.padding + extra;
      if (!axis.is_valid() || extra < 0 || extra >= (is_transposed ? axis.stride : 1)) return std::nullopt;
    }
    if (dims == 1 && weight.unsqueeze(2).suggest_memory_format() == MemoryFormat::ChannelsLast) return std::nullopt;
    const bool is_last = input.suggest_memory_format() == MemoryFormat::ChannelsLast ||
                         weight.suggest_memory_format() == MemoryFormat::ChannelsLast;
    return Convolution{.images = input.size(0),
                       .inputs = weight.size(1) * groups,
                       .outputs = weight.size(0),
                       .groups = groups,
                       .down = axes[0],
                       .across = axes[1],
                       .format = is_last ? MemoryFormat::ChannelsLast : MemoryFormat::Contiguous,
                       .is_bf16 = input.scalar_type() == at::kBFloat16,
                       .goes_to_input = goes_to_input};
  }

  at::DimVector output_sizes(const Convolution& shape) const {
    at::DimVector sizes{shape.images, shape.outputs, shape.down.output(), shape.across.output()};
    if (is_transposed) sizes = {shape.images, shape.inputs, shape.down.input, shape.across.input};
    if (input.dim() == 3) sizes.erase(sizes.begin() + 2);
    return sizes;
  }
};

const ConvolutionAlgorithm* algorithm_for(const Convolution& shape) {
  if (shape.is_bf16 && onednn()->has_matrix_units()) return nullptr;
  for (const auto offer : {depthwise_for, winograd_for, unfolding_for, pointwise_for}) {
    if (const ConvolutionAlgorithm* algorithm = offer(shape)) return algorithm;
  }
  return nullptr;
}

/// `tensor.contiguous(format)`, which is slow to move the channels.
Tensor in_format(const Tensor& tensor, MemoryFormat format) {
  const bool to_last = format == MemoryFormat::ChannelsLast;
  if (tensor.is_contiguous(format) ||
      !tensor.is_contiguous(to_last ? MemoryFormat::Contiguous : MemoryFormat::ChannelsLast))
    return tensor.contiguous(format);
  const Tensor moved = at::empty_like(tensor, format);
  const Index size = tensor.numel() / tensor.size(0);
  const Index rows = to_last ? tensor.size(1) : size / tensor.size(1);
  with_type_of(tensor, [&]<class T>() {
    for_rows(tensor.size(0), size, [&, from = reading<T>(tensor), to = writing<T>(moved)](Index image) {
      transpose(from + image * size, size / rows, to + image * size, rows, rows, size / rows);
    });
  });
  return moved;
}

/// With four dimensions, in that format. It is a view if it can be.
Tensor as_images(const Tensor& tensor, MemoryFormat format = MemoryFormat::Contiguous) {
  return in_format(tensor.dim() == 3 ? tensor.unsqueeze(2) : tensor, format);
}

bool convolution(Results& results, const Tensor& input, const Tensor& weight, const Tensor& bias, IntArrayRef stride,
                 IntArrayRef padding, IntArrayRef dilation, bool is_transposed, IntArrayRef output_padding,
                 Index groups) {
  const Layer layer{input, weight, stride, padding, dilation, is_transposed, output_padding, groups};
  const std::optional<Convolution> shape = layer.shape(is_transposed);
  const ConvolutionAlgorithm* algorithm = shape ? algorithm_for(*shape) : nullptr;
  if (algorithm == nullptr || !have_tuned_type(input, bias)) return false;
  const at::DimVector sizes = layer.output_sizes(*shape);
  if (bias.defined() && bias.sizes() != IntArrayRef{sizes[1]}) return false;
  const Tensor output = as_images(results.add(sizes, input.scalar_type(), shape->format), shape->format);
  if (!results.fit()) return false;
  const Tensor images = as_images(input, shape->format);
  if (!is_transposed)
    return algorithm->forward(*shape, images, as_images(weight),
                              bias.defined() ? bias.to(at::kFloat).contiguous() : bias, output);
  if (!algorithm->to_input(*shape, images, as_images(weight), output)) return false;
  if (bias.defined()) output.add_(bias.reshape({-1, 1, 1}));
  return true;
}

bool convolution_backward(Results& results, const Tensor& grad, const Tensor& input, const Tensor& weight,
                          IntArrayRef /*bias_sizes*/, IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation,
                          bool is_transposed, IntArrayRef output_padding, Index groups,
                          const std::array<bool, 3>& wanted) {
  const Layer layer{input, weight, stride, padding, dilation, is_transposed, output_padding, groups};
  const std::optional<Convolution> shape = layer.shape(!is_transposed && wanted[0]);
  const ConvolutionAlgorithm* algorithm = shape ? algorithm_for(*shape) : nullptr;
  if (algorithm == nullptr || !have_tuned_type(input, grad) || !grad.sizes().equals(layer.output_sizes(*shape)))
    return false;
  const MemoryFormat format = shape->format;
  const Tensor grads = as_images(grad, format);
  const Tensor input_grad = wanted[0] ? at::empty_like(input, format) : Tensor();
  const Tensor weight_grad = wanted[1] ? at::empty_like(weight, MemoryFormat::Contiguous) : Tensor();
  if (wanted[0]) {
    const Tensor result = as_images(input_grad, format);
    if (!(is_transposed ? algorithm->forward(*shape, grads, as_images(weight), {}, result)
                        : algorithm->to_input(*shape, grads, as_images(weight), result)))
      return false;
  }
  if (wanted[1]) {
    const Tensor images = as_images(input, format);
    if (!algorithm->to_weight(*shape, is_transposed ? images : grads, is_transposed ? grads : images,
                              as_images(weight_grad)))
      return false;
  }
  results.add_ready(input_grad);
  results.add_ready(wanted[1] ? in_format(weight_grad, shape->format) : Tensor());
  results.add_ready(wanted[2] ? grads.sum({0, 2, 3}) : Tensor());
  return true;
}

}  // namespace

bool sum_over_parts(Index parts, Index shares, Index slices, const Tensor& weight_grad,
                    c10::function_ref<bool(const Summand&)> add) {
  const bool is_direct = shares == 1 && weight_grad.scalar_type() == at::kFloat;
  const Index size = weight_grad.numel();
  const Tensor sums = is_direct ? weight_grad : empty_on_cpu({shares, size}, at::kFloat);
  std::atomic<bool> succeeds = true;
  for_rows(shares * slices, elements_for_a_thread, [&, data = writing<float>(sums)](Index task) {
    const Index share = task / slices;
    const Index first = parts * share / shares;
    for (Index part = first; part < parts * (share + 1) / shares && succeeds; ++part) {
      if (!add({part, task % slices, data + share * size, part > first})) succeeds = false;
    }
  });
  if (is_direct) return succeeds;
  with_type_of(weight_grad, [&]<class T>() {
    parallel_for(size, elements_for_a_thread,
                 [&, from = reading<float>(sums), to = writing<T>(weight_grad)](Index begin, Index end) {
                   for_vectors(begin, end, [&](Index i, auto part) {
                     Vector sum = all(0);
                     for (Index share = 0; share < shares; ++share) sum += load(from + share * size + i, part);
                     store(sum, to + i, part);
                   });
                 });
  });
  return succeeds;
}

void add_convolution() {
  if (!onednn()) return;
  add_override("aten::convolution", boxed<convolution>);
  add_override("aten::convolution_backward", boxed<convolution_backward>);
}

}  // namespace fulgur::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
