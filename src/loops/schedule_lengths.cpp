#include "loops/schedule_lengths.h"

#include <algorithm>

#include "base/messages.h"
#include "loops/fit_checkpointer.h"
#include "optim/access.h"

namespace fulgur::detail {
namespace {

/// How far the count of the scheduler at `index` is ahead of the run's, if only one of the two starts over.
std::int64_t head_start(const CallParts& parts, const StartingPoint* start, std::size_t index) {
  const Schedule& schedule = parts.trainer.optimization.schedules()[index];
  const bool keeps_position = start != nullptr && start->restore.position;
  if (start != nullptr && start->restore.schedulers) {
    const State::List& saved = start->checkpoint.state().at("lr_schedulers").items();
    return keeps_position || index >= saved.size() ? 0 : saved[index].at("last_epoch").as<std::int64_t>();
  }
  const Cursor cursor = keeps_position ? start->checkpoint.cursor() : *parts.trainer.cursor;
  return -(schedule.options.interval == Interval::Step ? cursor.logger_step
                                                       : cursor.epoch / schedule.options.frequency);
}

}  // namespace

void give_schedules_their_lengths(CallParts& parts, const StartingPoint* start) {
  const std::vector<Schedule>& schedules = parts.trainer.optimization.schedules();
  for (std::size_t index = 0; index < schedules.size(); ++index) {
    optim::Scheduler& scheduler = *schedules[index].scheduler;
    const ScheduleOptions& when = schedules[index].options;
    const std::string_view option = SchedulerAccess::missing_length(scheduler);
    if (option.empty()) continue;
    const std::string name = short_type_name(typeid(scheduler));
    const bool is_stepwise = when.interval == Interval::Step;
    require(!is_stepwise || when.frequency == 1,
            "{0}: {1} is not set, and with a frequency of {2} steps the run doesn't tell it. Set {1}.", name, option,
            when.frequency);
    const std::int64_t group_size = parts.context.accumulate_grad_batches();
    const std::optional<std::int64_t> length =
        is_stepwise ? parts.planner.estimate_steps(group_size) : parts.planner.estimate_epochs(group_size);
    require(length.has_value(), "{0}: {1} is not set, and the run's length in {2} isn't known. Set {1}, or {3}.", name,
            option, is_stepwise ? "steps" : "epochs",
            is_stepwise ? "the Trainer's max_steps. With data of a known length, max_epochs will do too"
                        : "the Trainer's max_epochs, or the scheduler's interval to step and the Trainer's max_steps");
    const std::int64_t steps = *length / when.frequency + head_start(parts, start, index);
    SchedulerAccess::give_length(scheduler, std::max<std::int64_t>(steps, 1));
  }
}

}  // namespace fulgur::detail
