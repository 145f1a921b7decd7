// Convolutions of small images, whose weights outweigh them. The input is unfolded to a row for each weight of a
// filter, and multiplied by the weights as they lie. Vectors run across the images, since their rows are too short.
#define HWY_TARGET_INCLUDE "kernels/simd/unfolding.cpp"
#include "kernels/simd/convolution.h"
#include "kernels/simd/transpose.h"

HWY_BEFORE_NAMESPACE();
namespace fulgur::detail::HWY_NAMESPACE {
namespace {

/// Some of the images, whose index comes last in all that it holds.
class Batch {
 public:
  Batch(const Convolution& shape, Index first, Index count)
      : shape_(shape),
        first_(first),
        count_(count),
        length_(shape.output_pixels() * count),
        depth_(shape.inputs * shape.taps()),
        input_(shape.inputs * shape.input_pixels() * count),
        unfolded_(depth_ * length_),
        output_(shape.outputs * length_) {
    const auto& [down, across] = std::tie(shape.down, shape.across);
    for (Index tap = 0; tap < shape.taps(); ++tap) {
      for (Index pixel = 0; pixel < shape.output_pixels(); ++pixel) {
        const Index row = down.place(pixel / across.output(), tap / across.filter);
        const Index column = across.place(pixel % across.output(), tap % across.filter);
        sources_.push_back(down.contains(row) && across.contains(column) ? (row * across.input + column) * count : -1);
      }
    }
  }

  void forward(const Tensor& input, float* weight, const float* bias, const Tensor& output) const {
    unfold(input);
    for (Index channel = 0; channel < shape_.outputs; ++channel)
      std::fill_n(output_.data() + channel * length_, length_, bias ? bias[channel] : 0);
    multiply({.rows = shape_.outputs,
              .columns = length_,
              .depth = depth_,
              .left = {weight, depth_},
              .right = {unfolded_.data(), length_},
              .result = {output_.data(), length_},
              .accumulates = true});
    write(output_, output);
  }

  // NOLINTNEXTLINE(readability-non-const-parameter): `Matrices` may be written to
  void to_input(const Tensor& grad, float* weight, const Tensor& input_grad) const {
    read(grad, output_);
    multiply({.rows = depth_,
              .columns = length_,
              .depth = shape_.outputs,
              .left = Matrices{weight, depth_}.transposed(),
              .right = {output_.data(), length_},
              .result = {unfolded_.data(), length_}});
    std::fill_n(input_.data(), shape_.inputs * shape_.input_pixels() * count_, 0);
    for_pairs([](float* pixel, float* unfolded, auto part) {
      if (pixel) store(load(pixel, part) + load(unfolded, part), pixel, part);
    });
    write(input_, input_grad);
  }

  void to_weight(const Tensor& grad, const Tensor& input, bool adds, float* weight_grad) const {
    unfold(input);
    read(grad, output_);
    multiply({.rows = shape_.outputs,
              .columns = depth_,
              .depth = length_,
              .left = {output_.data(), length_},
              .right = Matrices{unfolded_.data(), length_}.transposed(),
              .result = {weight_grad, depth_},
              .accumulates = adds});
  }

 private:
  void read(const Tensor& images, const Scratch& to) const {
    const Index size = images.numel() / shape_.images;
    with_type_of(images, [&]<class T>() {
      transpose(reading<T>(images) + first_ * size, size, to.data(), count_, count_, size);
    });
  }

  void write(const Scratch& from, const Tensor& images) const {
    const Index size = images.numel() / shape_.images;
    with_type_of(images, [&]<class T>() {
      transpose(from.data(), count_, writing<T>(images) + first_ * size, size, size, count_);
    });
  }

  void unfold(const Tensor& input) const {
    read(input, input_);
    for_pairs(
        [](float* pixel, float* unfolded, auto part) { store(pixel ? load(pixel, part) : all(0), unfolded, part); });
  }

  /// Calls `body(pixel, unfolded, part)` for each vector of the unfolded input. The pixel is null for padding.
  void for_pairs(const auto& body) const {
    for_rows(shape_.inputs, shape_.taps() * length_, [&, count = count_](Index channel) {
      float* const pixels = input_.data() + channel * shape_.input_pixels() * count;
      float* unfolded = unfolded_.data() + channel * shape_.taps() * length_;
      for (const Index source : sources_) {
        for_vectors(0, count,
                    [&](Index i, auto part) { body(source < 0 ? nullptr : pixels + source + i, unfolded + i, part); });
        unfolded += count;
      }
    });
  }

  const Convolution& shape_;
  Index first_;
  Index count_;
  /// Of the unfolded input: its rows' length, and their number.
  Index length_;
  Index depth_;
  Scratch input_;
  Scratch unfolded_;
  Scratch output_;
  /// For each tap and pixel of the output, the place within a channel of `input_`, or -1.
  std::vector<Index> sources_;
};

/// Threads take batches of their own, as long as each unfolds to more than the weights. Otherwise they share the work
/// on each batch.
struct Batches {
  explicit Batches(const Convolution& convolution)
      : shape(convolution),
        shares(all_threads_or_one(shape.images, divide_up(shape.outputs, shape.output_pixels()))),
        images_each(std::min(round_up(divide_up(256, shape.output_pixels()), 16), divide_up(shape.images, shares))),
        count(divide_up(shape.images, images_each)) {
    shares = std::min(shares, count);
  }

  Batch operator[](Index batch) const {
    return {shape, batch * images_each, std::min(images_each, shape.images - batch * images_each)};
  }

  const Convolution& shape;
  Index shares;
  Index images_each;
  Index count;
};

class Unfolding final : public ConvolutionAlgorithm {
 public:
  bool forward(const Convolution& shape, const Tensor& input, const Tensor& weight, const Tensor& bias,
               const Tensor& output) const override {
    const Tensor wide = weight.to(at::kFloat);
    return for_batches(shape,
                       [&](const Batch& batch) { batch.forward(input, data_of(wide), reading<float>(bias), output); });
  }

  bool to_input(const Convolution& shape, const Tensor& grad, const Tensor& weight,
                const Tensor& input_grad) const override {
    const Tensor wide = weight.to(at::kFloat);
    return for_batches(shape, [&](const Batch& batch) { batch.to_input(grad, data_of(wide), input_grad); });
  }

  bool to_weight(const Convolution& shape, const Tensor& grad, const Tensor& input,
                 const Tensor& weight_grad) const override {
    const Batches batches(shape);
    return sum_over_parts(batches.count, batches.shares, 1, weight_grad, [&](const Summand& summand) {
      batches[summand.part].to_weight(grad, input, summand.adds, summand.sums);
      return true;
    });
  }

 private:
  static float* data_of(const Tensor& tensor) { return const_cast<float*>(reading<float>(tensor)); }

  static bool for_batches(const Convolution& shape, const auto& body) {
    const Batches batches(shape);
    parallel_for(batches.count, batches.count / batches.shares, [&](Index begin, Index end) {
      for (Index batch = begin; batch < end; ++batch) body(batches[batch]);
    });
    return true;
  }
};

}  // namespace

const ConvolutionAlgorithm* unfolding_for(const Convolution& shape) {
  static constexpr Unfolding unfolding;
  const bool is_small = shape.output_pixels() <= 64 && shape.input_pixels() <= 256 && shape.outputs >= 32;
  // LibTorch computes a whole vector of input channels, even for the three of a picture.
  const bool ends_in_picture = shape.goes_to_input && shape.inputs <= 4 && shape.images >= 8 && shape.taps() > 1 &&
                               shape.inputs * shape.taps() * shape.output_pixels() <= 1 << 18;
  if (shape.groups != 1 || shape.format != at::MemoryFormat::Contiguous || (shape.is_bf16 && shape.images < 8))
    return nullptr;
  return is_small || ends_in_picture ? &unfolding : nullptr;
}

}  // namespace fulgur::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
