#include "loops/optimization_checks.h"

#include <ranges>

#include "base/messages.h"
#include "loops/position.h"
#include "optim/access.h"

namespace fulgur::detail {
namespace {

void check_manual(const TrainerOptions& options) {
  require(options.accumulate_grad_batches == 1,
          "Trainer: accumulate_grad_batches is {}, but the module optimizes manually. Leave it at 1, and step the "
          "optimizers every few batches in training_step.",
          options.accumulate_grad_batches);
  require(options.gradient_clip_val.value_or(0) == 0,
          "Trainer: gradient_clip_val is set, but the module optimizes manually. Leave it unset, and call "
          "fulgur::optim::clip_grad_norm in training_step.");
}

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

void check_optimization(const Run& run) {
  const TrainerOptions& options = run.options();
  const bool automatic = run.model.automatic_optimization();
  automatic ? check_automatic(run.optimization()) : check_manual(options);
  run.parallelism->check_optimization(run.optimization(), automatic);
  if (options.precision == Precision::Mixed16)
    refuse_line_search(run.optimization(), "the gradient scaler of 16-mixed");
  const auto* plan = accumulation_plan(run);
  require(
      automatic || plan == nullptr,
      "GradientAccumulationScheduler: can't accumulate gradients in manual optimization. Step the optimizers every few "
      "batches in training_step instead.");
  if (options.accumulate_grad_batches > 1 || (plan != nullptr && std::ranges::max(std::views::values(*plan)) > 1))
    refuse_line_search(run.optimization(), "accumulate_grad_batches");
}

void warn_of_idle_schedulers(Run& run) {
  const std::optional<std::int64_t> batches = run.loaders.training().size();
  for (const auto& [optimizer, options, scheduler] : run.optimization().schedules()) {
    if (!run.model.automatic_optimization() || options.interval != Interval::Step ||
        options.frequency <= batches.value_or(options.frequency))
      continue;
    const optim::Scheduler& idle = *scheduler;
    warn(
        "{} has the frequency {}, which counts within an epoch, and an epoch has {} batches. So it is never stepped. "
        "Lower the frequency, or step it every few epochs.",
        short_type_name(typeid(idle)), options.frequency, *batches);
  }
}

}  // namespace fulgur::detail
