#pragma once

#include <fulgur/optim/optimizer.h>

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
};

}  // namespace fulgur::detail
