#pragma once

#include <vector>

#include <ATen/core/Tensor.h>

#include "base/scope.h"

namespace fulgur::detail {

/// Discards the gradients of a backward pass on a condition that only the device knows.
///
/// A loss over no samples is NaN, and multiplying it by its weight of 0 would leave NaN in the gradients.
class GradientMask : NonCopyable {
 public:
  explicit GradientMask(std::vector<at::Tensor> parameters) : parameters_(std::move(parameters)) {}
  ~GradientMask();

  /// While the result lives, each gradient that reaches a parameter is zero if `discards`, a boolean, is true.
  ScopedValue<at::Tensor> apply(at::Tensor discards);

 private:
  at::Tensor masked(const at::Tensor& gradient) const;

  /// Those that have no hook yet, and those that have.
  std::vector<at::Tensor> parameters_;
  std::vector<std::pair<at::Tensor, unsigned>> hooks_;
  at::Tensor discards_;
};

}  // namespace fulgur::detail
