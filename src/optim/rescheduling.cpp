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

/// Several schedulers multiply `base` each by its own factor.
double scheduled_lr(const std::vector<Scheduler*>& schedulers, std::size_t group, double base) {
  std::optional<double> lr;
  for (const Scheduler* scheduler : schedulers) {
    if (!SchedulerAccess::can_replay(*scheduler) || (lr && base == 0)) continue;
    const double own = SchedulerAccess::replay(*scheduler, group, base, SchedulerAccess::steps(*scheduler));
    lr = lr ? *lr * own / base : own;
  }
  return lr.value_or(base);
}

/// One group's rate by its schedules, as they are and as they were saved.
struct Rates {
  double present;
  /// Lightning's files, and those of format 1, don't tell.
  std::optional<double> saved;
};

/// The rate to go on with in place of the saved `lr`.
double next_lr(double lr, const Rates& rates, bool may_have_other_causes) {
  if (rates.saved == rates.present) return lr;
  if (rates.saved) return *rates.saved == 0 || *rates.saved == lr ? rates.present : lr / *rates.saved * rates.present;
  if (may_have_other_causes || std::abs(lr - rates.present) <= 1e-6 * rates.present) return lr;
  if (lr <= 1e-12 * rates.present) return rates.present;
  warn(
      "the checkpoint's learning rate is {:.6g}, and the schedule gives {:.6g} there. Training goes on from the first. "
      "If you have changed the schedule, resume once with restore.optimizer_options turned off.",
      lr, rates.present);
  return lr;
}

void reschedule_group(Optimizer& optimizer, std::size_t group, const std::vector<Scheduler*>& schedulers,
                      std::optional<double> saved, bool has_saved_rates) {
  Scalars& noted = OptimizerAccess::group(optimizer, group).scheduling;
  noted.try_emplace("initial_lr", optimizer.lr(group));
  for (const Scheduler* scheduler : schedulers) {
    for (const auto& [key, value] : SchedulerAccess::notes(*scheduler, group)) noted[key] = value;
  }
  const double base = noted.at("initial_lr");
  const double lr = optimizer.lr(group);
  const Rates rates{scheduled_lr(schedulers, group, base), saved};
  const bool all_replay = std::ranges::all_of(schedulers, [](auto* one) { return SchedulerAccess::can_replay(*one); });
  optimizer.set_lr(group, has_saved_rates ? next_lr(lr, rates, !all_replay) : rates.present);
  if (has_saved_rates && optimizer.lr(group) == lr) return;
  if (has_saved_rates)
    inform("the schedule or its base rate has changed, so the learning rate goes on from {:.6g} rather than {:.6g}.",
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

ScheduleRecord record_schedules(const Optimization& optimization) {
  ScheduleRecord record;
  for (const Schedule& schedule : optimization.schedules())
    record.first_steps.push_back(SchedulerAccess::first_steps(*schedule.scheduler));
  for (const auto& optimizer : optimization.optimizers()) {
    const std::vector<Scheduler*> schedulers = schedulers_of(optimization, *optimizer);
    std::vector<double>& lrs = record.lrs.emplace_back();
    for (const optim::ParamGroup& group : optimizer->param_groups()) {
      if (!group.scheduling.contains("initial_lr")) break;
      lrs.push_back(scheduled_lr(schedulers, lrs.size(), group.scheduling.at("initial_lr")));
    }
  }
  return record;
}

void reschedule(const Optimization& optimization, const std::vector<std::size_t>& first_groups,
                const ScheduleRecord& saved, bool has_saved_rates) {
  for (std::size_t i = 0; i < std::min(optimization.schedules().size(), saved.first_steps.size()); ++i)
    SchedulerAccess::first_steps(*optimization.schedules()[i].scheduler) = saved.first_steps[i];
  for (std::size_t i = 0; i < optimization.optimizers().size(); ++i) {
    Optimizer& optimizer = *optimization.optimizers()[i];
    const std::vector<Scheduler*> schedulers = schedulers_of(optimization, optimizer);
    for (std::size_t group = 0; !schedulers.empty() && group < optimizer.param_groups().size(); ++group) {
      const auto lr =
          i < saved.lrs.size() && group < saved.lrs[i].size() ? std::optional(saved.lrs[i][group]) : std::nullopt;
      if (group < first_groups[i]) {
        reschedule_group(optimizer, group, schedulers, lr, has_saved_rates);
      } else if (optimizer.param_groups()[group].scheduling.contains("initial_lr") &&
                 (lr || optimizer.lr(group) == 0)) {
        // A later group has its base rate only if it has been given its saved options.
        reschedule_group(optimizer, group, schedulers, lr, /*has_saved_rates=*/true);
      }
    }
  }
}

}  // namespace fulgur::detail
