#pragma once

#include <fulgur/optim/optimizer.h>

#include "device/device_scalar.h"

namespace fulgur::detail {

/// Hears of an optimizer's steps, whether the loop or the module takes them.
class StepObserver {
 public:
  /// After each evaluation of the closure.
  virtual void gradients_ready(optim::Optimizer& optimizer) = 0;
  virtual void stepped() = 0;

 protected:
  ~StepObserver() = default;
};

struct OptimizerAccess {
  static void observe(optim::Optimizer& optimizer, StepObserver* observer) { optimizer.observer_ = observer; }
  static optim::ParamGroup& group(optim::Optimizer& optimizer, std::size_t index) { return optimizer.groups_[index]; }

  /// Leaves out the step that is under way if `condition` is not 0. That waits only if the optimizer must know.
  static void skip_if(optim::Optimizer& optimizer, const DeviceScalar& condition);

  /// What is left of that for the update to heed; undefined if nothing.
  static const at::Tensor& skip_flag(const optim::Optimizer& optimizer) { return optimizer.skip_; }
};

}  // namespace fulgur::detail
