#pragma once

#include <fulgur/optim/optimization.h>

#include "device/device_scalar.h"

namespace fulgur::detail {

/// Hears of an optimizer's steps, whether the loop or the module takes them.
class StepObserver {
 public:
  /// After each evaluation of the closure.
  virtual void gradients_ready(optim::Optimizer& optimizer) = 0;
  virtual void stepped() = 0;
  /// Collective. The loss that a line search goes by, which must be the same on all ranks.
  virtual at::Tensor common_loss(const at::Tensor& loss) = 0;

 protected:
  ~StepObserver() = default;
};

struct OptimizerAccess {
  static void observe(optim::Optimizer& optimizer, StepObserver* observer) { optimizer.observer_ = observer; }
  static optim::ParamGroup& group(optim::Optimizer& optimizer, std::size_t index) { return optimizer.groups_[index]; }

  static bool searches_line(const optim::Optimizer& optimizer) { return optimizer.searches_line(); }
  static bool set_weight_decay(optim::Optimizer& optimizer, std::size_t group, double weight_decay) {
    return optimizer.set_weight_decay(group, weight_decay);
  }
  static bool remove_param(optim::Optimizer& optimizer, std::size_t index) { return optimizer.remove_param(index); }

  /// Expires with `optimizer`, whoever owns that.
  static std::weak_ptr<optim::Optimizer> weak_pointer(optim::Optimizer& optimizer);

  /// Leaves out the step that is under way if `condition` is not 0. That waits only if the optimizer must know.
  static void skip_if(optim::Optimizer& optimizer, const DeviceScalar& condition);

  /// What is left of that for the update to heed; undefined if nothing.
  static const at::Tensor& skip_flag(const optim::Optimizer& optimizer) { return optimizer.skip_; }
};

struct SchedulerAccess {
  using Scheduler = optim::Scheduler;

  static bool can_replay(const Scheduler& scheduler) { return scheduler.can_replay(); }
  static void follow(Scheduler& scheduler, Mode direction) { scheduler.follow(direction); }
  static std::string_view missing_length(const Scheduler& scheduler) { return scheduler.missing_length(); }
  static void give_length(Scheduler& scheduler, std::int64_t steps) { scheduler.give_length(steps); }
  static std::int64_t steps(const Scheduler& scheduler) { return scheduler.steps_; }
  static double replay(const Scheduler& scheduler, std::size_t group, double base_lr, std::int64_t step) {
    return scheduler.replay(group, base_lr, step);
  }
  static std::vector<std::int64_t>& first_steps(Scheduler& scheduler) { return scheduler.first_steps_; }
  static Scalars notes(const Scheduler& scheduler, std::size_t group) { return scheduler.notes(group); }
  static std::optional<double> momentum_at(const Scheduler& scheduler, const optim::Tick& tick) {
    return scheduler.momentum_at(tick);
  }
};

/// Throws unless `state` has the optimizer's groups, each with as many parameters and the same kind of weight decay.
void check_saved_groups(const optim::Optimizer& optimizer, const State& state, bool may_gain_groups = false);

}  // namespace fulgur::detail
