// Setting the learning rates of a resumed run whose schedules or base rates are not those that were saved.
#pragma once

#include <fulgur/optim/optimization.h>

namespace fulgur::detail {

/// Whether a scheduler sets the group's rate whatever the optimizer was made with, or its momentum.
bool schedules_dictate_lr(const Optimization& optimization, const optim::Optimizer& optimizer, std::size_t group);
bool schedules_dictate_momentum(const Optimization& optimization, const optim::Optimizer& optimizer, std::size_t group);

/// What lets a resumed run tell whether its schedules are still the same.
struct ScheduleRecord {
  /// By scheduler and group, the step at which it first set that group's rate.
  std::vector<std::vector<std::int64_t>> first_steps;
  /// By optimizer and group, the rate that the schedules alone give now.
  std::vector<std::vector<double>> lrs;
};
ScheduleRecord record_schedules(const Optimization& optimization);

/// After optimizers and schedulers have been given their state, sets each rate to what the present schedules give at
/// their saved positions. If `has_saved_rates`, a rate keeps whatever factor something else had put on it, and an
/// unchanged schedule leaves it to the bit. Otherwise the rates follow from each group's "initial_lr".
///
/// `first_groups` says how many groups `configure_optimizers` gave each optimizer. `saved` is empty for Lightning's
/// files and those of format 1.
void reschedule(const Optimization& optimization, const std::vector<std::size_t>& first_groups,
                const ScheduleRecord& saved, bool has_saved_rates);

}  // namespace fulgur::detail
