#pragma once

#include <vector>

#include "device/device_scalar.h"

namespace fulgur::detail {

/// Keeps half-precision gradients from vanishing: the loss is multiplied by as large a power of two as doesn't
/// overflow.
class GradientScaler {
 public:
  explicit GradientScaler(at::Device device);

  /// On a device, neither of these two waits.
  DeviceScalar scale() const { return DeviceScalar::of(scale_); }

  /// Multiplies the gradients by `factor`, and moves the scale on. Returns 0 if all were finite, and otherwise 1.
  DeviceScalar unscale(const std::vector<at::Tensor>& parameters, const DeviceScalar& factor);

  /// That of PyTorch's GradScaler, whose defaults these are.
  State state_dict() const;
  void load_state_dict(const State& state);

 private:
  at::Tensor scale_;
  at::Tensor good_steps_;
};

}  // namespace fulgur::detail
