#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <fulgur/base/choices.h>
#include <fulgur/base/shared.h>
#include <fulgur/optim/optimizer.h>
#include <fulgur/optim/scheduler.h>

namespace fulgur {

/// When the Trainer steps a scheduler.
struct ScheduleOptions {
  /// Step on every Nth epoch, or every Nth batch of an epoch.
  std::int64_t frequency = 1;
  /// Whether to step after each optimizer step or each epoch. Unset, it is step for `OneCycleLR` and
  /// `WarmupDecayLR`, and otherwise epoch.
  std::optional<Interval> interval{};
  /// The logged key that `ReduceLROnPlateau` watches. That is stepped after validation.
  std::string monitor{};
  /// What `LearningRateMonitor` logs the learning rate as.
  std::string name{};
  /// Whether it is an error, rather than a skipped step, when `monitor` hasn't been logged.
  bool strict = true;
};

/// A scheduler, the optimizer that it drives, and when. The `interval` is set.
struct Schedule {
  std::shared_ptr<optim::Optimizer> optimizer;
  ScheduleOptions options;
  std::shared_ptr<optim::Scheduler> scheduler;
};

/// What `configure_optimizers` returns:
///
///     return optim::AdamW(parameters());
///     return {optim::SGD(parameters()), optim::StepLR({.step_size = 100}), {.interval = Interval::Step}};
///     return Optimization(optim::Adam(generator->parameters())).add_optimizer(optim::Adam(critic->parameters()));
class Optimization {
 public:
  /// No optimizer: `fit` runs the steps and changes nothing.
  Optimization() = default;

  template <std::convertible_to<Shared<optim::Optimizer>> AnyOptimizer>
  Optimization(AnyOptimizer optimizer) {
    add_optimizer(std::move(optimizer));
  }

  Optimization(Shared<optim::Optimizer> optimizer, Shared<optim::Scheduler> scheduler, ScheduleOptions options = {});

  /// More than one needs manual optimization.
  Optimization& add_optimizer(Shared<optim::Optimizer> optimizer);

  /// The scheduler drives the optimizer that was added last.
  Optimization& add_scheduler(Shared<optim::Scheduler> scheduler, ScheduleOptions options = {});

  const std::vector<std::shared_ptr<optim::Optimizer>>& optimizers() const { return optimizers_; }
  const std::vector<Schedule>& schedules() const { return schedules_; }

 private:
  std::vector<std::shared_ptr<optim::Optimizer>> optimizers_;
  std::vector<Schedule> schedules_;
};

}  // namespace fulgur
