#pragma once

#include <vector>

#include <ATen/core/Tensor.h>

#include "device/device_scalar.h"

namespace torch::nn {
class Module;
}

namespace fulgur::detail {

/// Copies of a module's buffers, for taking back what a forward pass does to them.
class BufferBackup {
 public:
  /// In place of earlier copies.
  void take(const torch::nn::Module& module);
  /// Unless `is_wanted` is 0. It doesn't wait for a device, and the copies are used up.
  void restore_if(const DeviceScalar& is_wanted);

 private:
  std::vector<at::Tensor> buffers_;
  std::vector<at::Tensor> copies_;
};

}  // namespace fulgur::detail
