#pragma once

#include <functional>
#include <optional>

#include <ATen/core/Tensor.h>

#include "base/scope.h"

namespace fulgur::detail {

/// The arguments of `at::batch_norm`. Those that are left out are undefined.
struct BatchNormCall {
  at::Tensor input;
  at::Tensor weight;
  at::Tensor bias;
  at::Tensor running_mean;
  at::Tensor running_var;
  double momentum;
  double eps;
};

/// While it lives, each batch norm that trains on this thread goes to `compute` first, whose ops autograd sees. If that
/// gives nothing, LibTorch computes the norm, as it does for all other threads.
class BatchNormOverride {
 public:
  using Compute = std::function<std::optional<at::Tensor>(const BatchNormCall&)>;

  explicit BatchNormOverride(Compute compute);
  /// That holds for the kinds of device that have been named here.
  static void cover(at::Device device);
  /// Whether this thread has one.
  static bool is_active();

 private:
  Compute compute_;
  ScopedValue<const Compute*> current_;
};

}  // namespace fulgur::detail
