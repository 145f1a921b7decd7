#pragma once

#include <fulgur/launch/interrupted.h>
#include <fulgur/trainer/trainer.h>

#include "loops/run.h"
#include "trainer/callbacks_and_loggers.h"

namespace fulgur::detail {

class Steps;

/// A Trainer between its calls.
class TrainerImpl {
 public:
  explicit TrainerImpl(TrainerOptions given);

  static TrainerImpl& of(Trainer& trainer) { return *trainer.impl_; }

  void check_idle(std::string_view call) const;

  /// Puts the callbacks and loggers that have been added into `state`, unless a call is using them.
  void apply_additions();

  /// Throws if a call of `stage` can't start, and otherwise sets `state` up for it.
  TrainerState& state_for(Stage stage, const std::set<Stage>& missing_steps);

  Group join() const;
  void requeue_if_asked(const Interrupted& interruption, const std::filesystem::path& ckpt_path) const;

  const TrainerOptions options;
  TrainerState state;
  CallbacksAndLoggers additions;
  Run* running = nullptr;
  /// Set while the caller drives a fit one step at a time.
  Steps* steps = nullptr;

 private:
  void prepare_fit();
};

}  // namespace fulgur::detail
