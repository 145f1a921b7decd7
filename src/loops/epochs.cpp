#include "loops/epochs.h"

#include "base/messages.h"

namespace fulgur::detail {

void check_needs_no_epochs(const TrainerState& trainer, bool steps_schedulers) {
  const auto refuse = [](const std::string& what, std::string_view remedy) {
    fail(
        "Trainer: {}, and a training that is handed its batches has none. {}, or give an epoch a length with "
        "limit_train_batches.",
        what, remedy);
  };
  if (trainer.options.max_epochs > 1) {
    // In C++, the same options may serve a `fit`, and the caller's loop has its own end.
    if (trainer.serves_solver) refuse("max_epochs counts epochs", "Use max_steps");
    warn("max_epochs can't end a training that is handed its batches, since that has no epochs. Use max_steps.");
  }
  if (trainer.options.min_epochs > 0) refuse("min_epochs counts epochs", "Use min_steps");
  for (const Schedule& schedule : trainer.optimization.schedules()) {
    const optim::Scheduler& scheduler = *schedule.scheduler;
    if (steps_schedulers && schedule.options.interval != Interval::Step) {
      refuse(text("the interval of {} is an epoch", short_type_name(typeid(scheduler))), "Set its interval to step");
    }
  }
  for (const auto& callback : trainer.callbacks) {
    const Callback& waiting = *callback;
    if (waiting.counts_epochs())
      refuse(text("{} goes by epochs", short_type_name(typeid(waiting))), "Let it go by steps if it can, remove it");
  }
}

}  // namespace fulgur::detail
