#include <fulgur/callbacks/learning_rate_monitor.h>

#include <algorithm>
#include <map>

#include "base/messages.h"
#include "core/features.h"

namespace fulgur {

void LearningRateMonitor::on_fit_start(Context& context, const Event&) {
  detail::require(!context.loggers().empty() || !context.is_global_zero() ||
                      is_left_out(detail::Feature::Loggers, context.options()),
                  "LearningRateMonitor: there is no logger to write to. Add one, or remove the monitor.");
}

void LearningRateMonitor::on_train_epoch_start(Context& context, const Event&) { log_rates(context, Interval::Epoch); }

void LearningRateMonitor::on_train_batch_start(Context& context, const Event&) {
  if (context.should_log()) log_rates(context, Interval::Step);
}

void LearningRateMonitor::log_rates(Context& context, Interval now) const {
  if (options_.logging_interval.value_or(now) != now) return;
  std::map<std::string, int> seen;
  const auto numbered = [&seen](const optim::Optimizer& optimizer) {
    const int earlier = seen[optimizer.name()]++;
    return "lr-" + optimizer.name() + (earlier == 0 ? "" : detail::text("-{}", earlier));
  };

  Scalars row;
  const std::vector<Schedule>& schedules = context.optimization().schedules();
  for (const Schedule& schedule : schedules) {
    const std::string stem = schedule.options.name.empty() ? numbered(*schedule.optimizer) : schedule.options.name;
    if (options_.logging_interval || schedule.options.interval == now) describe(*schedule.optimizer, stem, row);
  }
  for (const auto& optimizer : context.optimization().optimizers()) {
    if (std::ranges::count(schedules, optimizer, &Schedule::optimizer) == 0)
      describe(*optimizer, numbered(*optimizer), row);
  }
  context.log_metrics(row);
}

void LearningRateMonitor::describe(const optim::Optimizer& optimizer, const std::string& stem, Scalars& row) const {
  const std::vector<optim::ParamGroup>& groups = optimizer.param_groups();
  for (std::size_t group = 0; group < groups.size(); ++group) {
    std::string key = stem;
    if (!groups[group].name.empty()) {
      key += '/' + groups[group].name;
    } else if (groups.size() > 1) {
      key += detail::text("/pg{}", group + 1);
    }
    row[key] = optimizer.lr(group);
    if (options_.log_momentum) row[key + "-momentum"] = optimizer.momentum(group).value_or(0);
    if (options_.log_weight_decay) row[key + "-weight_decay"] = optimizer.weight_decay(group).value_or(0);
  }
}

}  // namespace fulgur
