#include "loops/optimization_checks.h"

#include <ranges>

#include "base/messages.h"
#include "core/features.h"

namespace fulgur::detail {
namespace {

void check_automatic(const Optimization& optimization) {
  require(optimization.optimizers().size() <= 1,
          "Trainer: configure_optimizers returned {} optimizers, and the Trainer can't know when to step which. "
          "Override automatic_optimization() to return false, and step them in training_step.",
          optimization.optimizers().size());
  if (optimization.optimizers().empty()) warn("configure_optimizers returned no optimizer, so fit changes no weights.");
  for (const auto& [optimizer, options, scheduler] : optimization.schedules()) {
    require(!scheduler->needs_metric() || !options.monitor.empty(),
            "Trainer: a scheduler such as ReduceLROnPlateau needs a value to watch. Pass {{.monitor = \"val_loss\"}} "
            "after it in configure_optimizers.");
  }
}

}  // namespace

void check_optimization(Context& context, bool automatic, const std::map<std::int64_t, std::int64_t>* plan) {
  if (automatic) check_automatic(context.optimization());
  const bool plans_to_accumulate = plan != nullptr && std::ranges::max(std::views::values(*plan)) > 1;
  Features(context).add(Feature::Accumulation, plans_to_accumulate).check();
}

void warn_of_idle_schedulers(const Optimization& optimization, std::optional<std::int64_t> batches) {
  for (const auto& [optimizer, options, scheduler] : optimization.schedules()) {
    if (options.interval != Interval::Step || options.frequency <= batches.value_or(options.frequency)) continue;
    const optim::Scheduler& idle = *scheduler;
    warn(
        "{} has the frequency {}, which counts within an epoch, and an epoch has {} batches. So it is never stepped. "
        "Lower the frequency, or step it every few epochs.",
        short_type_name(typeid(idle)), options.frequency, *batches);
  }
}

}  // namespace fulgur::detail
