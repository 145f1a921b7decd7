#pragma once

#include <fulgur/launch/interrupted.h>
#include <fulgur/trainer/trainer.h>

#include "device/random_state.h"
#include "distributed/mpi_world.h"
#include "loops/call_parts.h"
#include "trainer/callbacks_and_loggers.h"
#include "trainer/thread_claim.h"

namespace fulgur::detail {

class TrainingImpl;

/// A Trainer between its calls.
class TrainerImpl {
 public:
  /// Collective if there is a communicator.
  static std::unique_ptr<TrainerImpl> make(TrainerOptions given);
  TrainerImpl(TrainerOptions given, std::optional<MpiWorld> world);

  static TrainerImpl& of(const Trainer& trainer) { return *trainer.impl_; }

  void check_idle(std::string_view call) const;

  /// Puts the callbacks and loggers that have been added into `state`, unless a call is using them.
  void apply_additions();

  /// The first throws if a call of `stage` can't start, and the second sets `state` up for it.
  void check_can_call(Stage stage, const std::set<Stage>& missing_steps) const;
  TrainerState& state_for(Stage stage);

  Group join() const;
  /// Other ranks would run the program's `main` again, which a program that only hosts a training doesn't expect. So it
  /// keeps to one device, unless it has asked for more.
  void stay_one_process();

  /// Runs `code`, which is a whole call of the Trainer or of its `Training`. In a guest, either all ranks return from
  /// it or all throw.
  void as_one_call(c10::function_ref<void()> code) const;
  /// Runs `code` with the kernels of this Trainer, and its random streams if it has its own.
  void with_own_tools(c10::function_ref<void()> code) const;
  /// Tells the other ranks of the exception that is being handled.
  void report_failure() const;

  void requeue_if_asked(const Interrupted& interruption, const std::filesystem::path& ckpt_path) const;

  /// Unset without a communicator.
  std::optional<MpiWorld> mpi;
  const TrainerOptions options;
  TrainerState state;
  CallbacksAndLoggers additions;
  TrainersThread thread;
  mutable std::optional<OwnRandomState> own_random;
  CallParts* running = nullptr;
  /// Set while the caller drives a fit one step at a time.
  TrainingImpl* training = nullptr;
};

}  // namespace fulgur::detail
