#include <fulgur/optim/optimization.h>

#include "base/messages.h"

namespace fulgur {

Optimization::Optimization(Shared<optim::Optimizer> optimizer, Shared<optim::Scheduler> scheduler,
                           ScheduleOptions options) {
  add_optimizer(std::move(optimizer)).add_scheduler(std::move(scheduler), std::move(options));
}

Optimization& Optimization::add_optimizer(Shared<optim::Optimizer> optimizer) {
  detail::require(optimizer != nullptr, "Optimization: the optimizer is null. Create it with std::make_shared.");
  optimizers_.push_back(std::move(optimizer));
  return *this;
}

Optimization& Optimization::add_scheduler(Shared<optim::Scheduler> scheduler, ScheduleOptions options) {
  detail::require(scheduler != nullptr, "Optimization: the scheduler is null. Create it with std::make_shared.");
  detail::require(!optimizers_.empty(), "Optimization: the scheduler has nothing to drive. Add its optimizer first.");
  detail::require_at_least("Optimization", "a scheduler's frequency", options.frequency, 1);
  options.interval = options.interval.value_or(scheduler->usual_interval());
  scheduler->attach(*optimizers_.back());
  schedules_.push_back({optimizers_.back(), std::move(options), std::move(scheduler)});
  return *this;
}

}  // namespace fulgur
