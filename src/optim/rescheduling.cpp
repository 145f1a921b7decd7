#include "optim/rescheduling.h"

#include <algorithm>
#include <cmath>

#include "base/messages.h"
#include "optim/access.h"

namespace fulgur::detail {
namespace {

using optim::Optimizer;
using optim::Scheduler;

std::vector<Scheduler*> schedulers_of(const Optimization& optimization, const Optimizer& optimizer) {
  std::vector<Scheduler*> found;
  for (const Schedule& schedule : optimization.schedules()) {
    if (schedule.optimizer.get() == &optimizer) found.push_back(schedule.scheduler.get());
  }
  return found;
}

/// What several schedulers make of `base` together, given what each makes of it alone.
double chained(const std::vector<double>& own_lrs, double base) {
  double lr = own_lrs.empty() ? base : own_lrs.front();
  for (std::size_t i = 1; i < own_lrs.size() && base != 0; ++i) lr *= own_lrs[i] / base;
  return lr;
}

/// One group's rate by its schedules, as they are and as they were saved.
struct Rates {
  double present;
  /// Lightning's files, and those of format 1, don't tell.
  std::optional<double> saved;
};

Rates replay_all(const std::vector<Scheduler*>& schedulers, std::size_t group, double base, double saved_base) {
  std::vector<double> present;
  std::vector<double> saved;
  for (Scheduler* scheduler : schedulers) {
    if (!SchedulerAccess::can_replay(*scheduler)) continue;
    present.push_back(SchedulerAccess::replay(*scheduler, group, base, SchedulerAccess::steps(*scheduler)));
    std::vector<double>& own = SchedulerAccess::own_lrs(*scheduler);
    if (group < own.size()) saved.push_back(std::exchange(own[group], present.back()));
    if (group == own.size()) own.push_back(present.back());
  }
  return {chained(present, base),
          saved.size() == present.size() ? std::optional(chained(saved, saved_base)) : std::nullopt};
}

/// The rate to go on with in place of the saved `lr`.
double next_lr(double lr, const Rates& rates, bool may_have_other_causes) {
  if (rates.saved == rates.present) return lr;
  if (rates.saved) return *rates.saved == 0 || *rates.saved == lr ? rates.present : lr / *rates.saved * rates.present;
  if (may_have_other_causes || std::abs(lr - rates.present) <= 1e-6 * rates.present) return lr;
  if (lr <= 1e-12 * rates.present) return rates.present;
  warn(
      "the checkpoint's learning rate is {:.6g}, and the schedule gives {:.6g} there. Training goes on from the first. "
      "If "
      "you have changed the schedule, resume once with restore.optimizer_options turned off.",
      lr, rates.present);
  return lr;
}

void reschedule_group(Optimizer& optimizer, std::size_t group, const std::vector<Scheduler*>& schedulers,
                      bool has_saved_rates) {
  Scalars& noted = OptimizerAccess::group(optimizer, group).scheduling;
  const double saved_base = noted.try_emplace("initial_lr", optimizer.lr(group)).first->second;
  for (const Scheduler* scheduler : schedulers) {
    for (const auto& [key, value] : SchedulerAccess::notes(*scheduler, group)) noted[key] = value;
  }
  const double base = noted.at("initial_lr");
  const double lr = optimizer.lr(group);
  const Rates rates = replay_all(schedulers, group, base, saved_base);
  const bool all_replay = std::ranges::all_of(schedulers, [](auto* one) { return SchedulerAccess::can_replay(*one); });
  optimizer.set_lr(group, has_saved_rates ? next_lr(lr, rates, !all_replay) : rates.present);
  if (has_saved_rates && optimizer.lr(group) == lr) return;
  if (has_saved_rates)
    inform("the schedule has changed, so the learning rate goes on from {:.6g} rather than {:.6g}.",
           optimizer.lr(group), lr);
  for (const Scheduler* scheduler : schedulers) {
    const optim::Tick tick{.base_lr = base, .group = group, .lr = lr, .step = SchedulerAccess::steps(*scheduler)};
    if (const auto momentum = SchedulerAccess::momentum_at(*scheduler, tick)) optimizer.set_momentum(group, *momentum);
  }
}

}  // namespace

bool schedules_dictate_lr(const Optimization& optimization, const Optimizer& optimizer, std::size_t group) {
  return std::ranges::any_of(schedulers_of(optimization, optimizer), [&](const Scheduler* scheduler) {
    const auto ignores_base = [&](std::int64_t step) {
      return SchedulerAccess::replay(*scheduler, group, 1, step) == SchedulerAccess::replay(*scheduler, group, 2, step);
    };
    return SchedulerAccess::notes(*scheduler, group).contains("initial_lr") ||
           (SchedulerAccess::can_replay(*scheduler) && ignores_base(0) && ignores_base(1));
  });
}

bool schedules_dictate_momentum(const Optimization& optimization, const Optimizer& optimizer, std::size_t group) {
  return std::ranges::any_of(schedulers_of(optimization, optimizer), [&](const Scheduler* scheduler) {
    return SchedulerAccess::momentum_at(*scheduler, {.base_lr = 1, .group = group, .lr = 1}).has_value();
  });
}

void reschedule(const Optimization& optimization, const std::vector<std::size_t>& first_groups, bool has_saved_rates) {
  for (std::size_t i = 0; i < optimization.optimizers().size(); ++i) {
    Optimizer& optimizer = *optimization.optimizers()[i];
    const std::vector<Scheduler*> schedulers = schedulers_of(optimization, optimizer);
    for (std::size_t group = 0; !schedulers.empty() && group < first_groups[i]; ++group)
      reschedule_group(optimizer, group, schedulers, has_saved_rates);
  }
}

}  // namespace fulgur::detail
