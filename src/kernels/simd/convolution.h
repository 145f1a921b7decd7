// The algorithms for convolutions in two dimensions.
#include "kernels/axis.h"
#include "kernels/product.h"
#include "kernels/scratch.h"
#include "kernels/simd/vectors.h"

#if defined(FULGUR_SIMD_CONVOLUTION) == defined(HWY_TARGET_TOGGLE)
#ifdef FULGUR_SIMD_CONVOLUTION
#undef FULGUR_SIMD_CONVOLUTION
#else
#define FULGUR_SIMD_CONVOLUTION
#endif

namespace fulgur::detail::HWY_NAMESPACE {

struct Convolution {
  Index images;
  Index inputs;
  Index outputs;
  Index groups;
  Axis down;
  Axis across;
  /// Of the input, the output and their gradients. The weights and theirs are contiguous.
  at::MemoryFormat format;
  /// In bfloat16, LibTorch multiplies twice as fast as the algorithms do that compute in float32.
  bool is_bf16;
  /// Whether `to_input` is among the passes.
  bool goes_to_input;

  Index taps() const { return down.filter * across.filter; }
  Index input_pixels() const { return down.input * across.input; }
  Index output_pixels() const { return down.output() * across.output(); }
};

/// Each pass gets tensors of four dimensions and one type, and fills the last. It returns false if it finds that it
/// can't after all.
class ConvolutionAlgorithm {
 public:
  /// The bias is float32, or undefined.
  virtual bool forward(const Convolution& shape, const Tensor& input, const Tensor& weight, const Tensor& bias,
                       const Tensor& output) const = 0;
  virtual bool to_input(const Convolution& shape, const Tensor& grad, const Tensor& weight,
                        const Tensor& input_grad) const = 0;
  virtual bool to_weight(const Convolution& shape, const Tensor& grad, const Tensor& input,
                         const Tensor& weight_grad) const = 0;

 protected:
  ~ConvolutionAlgorithm() = default;
};

/// One thread's part in summing the weights' gradient.
struct Summand {
  /// Of the batch, and of the output channels.
  Index part;
  Index slice;
  /// Floats that are laid out as the weights are. The first part sets its slice of them, and the others add to it.
  float* sums;
  bool adds;
};

/// Sums over `parts` of the batch, of which each of `shares` has sums of its own. There is a thread for each share and
/// slice. `add` returns whether it could.
bool sum_over_parts(Index parts, Index shares, Index slices, const Tensor& weight_grad,
                    c10::function_ref<bool(const Summand&)> add);

// Each is null unless it is faster for that shape than LibTorch, which has oneDNN compute the sums as they are defined.
const ConvolutionAlgorithm* depthwise_for(const Convolution& shape);
const ConvolutionAlgorithm* winograd_for(const Convolution& shape);
const ConvolutionAlgorithm* unfolding_for(const Convolution& shape);
const ConvolutionAlgorithm* pointwise_for(const Convolution& shape);

}  // namespace fulgur::detail::HWY_NAMESPACE

#endif
