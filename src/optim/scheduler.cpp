#include <fulgur/optim/scheduler.h>

#include "base/messages.h"
#include "optim/access.h"

namespace fulgur::optim {

void Scheduler::attach(Optimizer& optimizer) {
  if (optimizer_ && optimizer_->lock().get() == &optimizer) return;
  detail::require(!optimizer_,
                  "{}: already drives another optimizer. Make a new scheduler for each, in configure_optimizers.",
                  detail::short_type_name(typeid(*this)));
  check(optimizer);
  optimizer_ = detail::OptimizerAccess::weak_pointer(optimizer);
  for (std::size_t group = 0; group < optimizer.param_groups().size(); ++group) {
    for (const auto& [key, value] : notes(group))
      detail::OptimizerAccess::group(optimizer, group).scheduling[key] = value;
  }
  apply(optimizer);
}

void Scheduler::step(std::optional<double> metric) {
  const auto name = [this] { return detail::short_type_name(typeid(*this)); };
  if (!optimizer_)
    detail::fail("{}: has no optimizer. Return both from configure_optimizers, or call attach().", name());
  const std::shared_ptr<Optimizer> optimizer = optimizer_->lock();
  if (!optimizer)
    detail::fail("{}: its optimizer is gone. Step it while the Trainer or the optimizer's other owner lives.", name());
  if (needs_metric() && !metric) detail::fail("{}: needs the monitored value. Pass it to step().", name());
  if (!missing_length().empty())
    detail::fail("{}: {} is not set. Give a number, or return the scheduler from configure_optimizers.", name(),
                 missing_length());
  check(*optimizer);  // It may have gained groups.
  if (metric) observe(*metric);
  ++steps_;
  apply(*optimizer);
}

State Scheduler::state_dict() const {
  const std::shared_ptr<Optimizer> optimizer = optimizer_ ? optimizer_->lock() : nullptr;
  State::List base_lrs;
  State::List lrs;
  for (std::size_t group = 0; optimizer && group < optimizer->param_groups().size(); ++group) {
    const Scalars& noted = optimizer->param_groups()[group].scheduling;
    lrs.emplace_back(optimizer->lr(group));
    base_lrs.emplace_back(noted.contains("initial_lr") ? noted.at("initial_lr") : optimizer->lr(group));
  }
  State state =
      State::Dict{{"base_lrs", base_lrs}, {"last_epoch", steps_}, {"_step_count", steps_ + 1}, {"_last_lr", lrs}};
  save_extra_state(state, steps_);
  return state;
}

void Scheduler::load_state_dict(const State& state) {
  steps_ = state.at("last_epoch").as<std::int64_t>();
  detail::require_at_least("Scheduler", "the saved last_epoch", steps_, 0);
  load_extra_state(state);
}

bool Scheduler::can_replay() const {
  constexpr std::size_t common_entries = 4;
  return !needs_metric() && state_dict().entries().size() == common_entries;
}

double Scheduler::replay(std::size_t group, double base_lr, std::int64_t step) const {
  Tick tick{.base_lr = base_lr, .group = group, .lr = base_lr, .step = step};
  // Most schedules that users write don't build on the step before.
  const double direct = lr_at(tick);
  const std::int64_t first = group < first_steps_.size() ? first_steps_[group] : 0;
  if (step == first || direct == lr_at({.base_lr = base_lr, .group = group, .lr = base_lr + 1, .step = step}))
    return direct;
  for (tick.step = first; tick.step <= step; ++tick.step) tick.lr = lr_at(tick);
  return tick.lr;
}

void Scheduler::give_length(std::int64_t steps) {
  set_length(steps);
  apply(*optimizer_->lock());
}

void Scheduler::apply(Optimizer& optimizer) {
  first_steps_.resize(optimizer.param_groups().size(), steps_);
  for (std::size_t group = 0; group < optimizer.param_groups().size(); ++group) {
    const double lr = optimizer.lr(group);
    Scalars& noted = detail::OptimizerAccess::group(optimizer, group).scheduling;
    Tick tick{.base_lr = noted.try_emplace("initial_lr", lr).first->second, .group = group, .lr = lr, .step = steps_};
    optimizer.set_lr(group, lr_at(tick));
    if (const auto momentum = momentum_at(tick)) optimizer.set_momentum(group, *momentum);
  }
}

}  // namespace fulgur::optim
