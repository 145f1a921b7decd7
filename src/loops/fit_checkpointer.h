#pragma once

#include "checkpoint/module_state.h"
#include "loops/checkpoints.h"
#include "loops/learner.h"
#include "loops/training_feeds.h"

namespace fulgur::detail {

/// The checkpoint that a call starts from.
struct StartingPoint {
  StartingPoint(Checkpoint file, at::Device device) : checkpoint(std::move(file)), rollback(device) {}

  Checkpoint checkpoint;
  Rollback rollback;
};

/// Takes the state of a fit loop's parts for a checkpoint, and gives it back to them.
class FitCheckpointer {
 public:
  FitCheckpointer(Run& run, ModuleFlags& flags, Learner& learner, Tracker& tracker, TrainingFeeds& feeds)
      : run_(run), flags_(flags), learner_(learner), tracker_(tracker), feeds_(feeds) {}

  /// Collective. The result is whole only on rank 0.
  FitState capture();

  /// A resume has these steps, in this order, and user code runs between them. The first does all checks that are left,
  /// before it restores the callbacks. Those may then add parameter groups.
  void restore_callbacks(const Checkpoint& checkpoint);

  /// The second restores the optimizers, the loggers and the cursor.
  void restore_position(const Checkpoint& checkpoint);

  /// The third is collective. It comes after the hooks that start a fit, so that what they draw and log again doesn't
  /// count twice.
  void restore_ranks(const FitState& saved);

 private:
  std::vector<State> own_ranks();
  void restore_same_ranks(const FitState& saved);
  void start_other_ranks(const FitState& saved);

  Run& run_;
  ModuleFlags& flags_;
  Learner& learner_;
  Tracker& tracker_;
  TrainingFeeds& feeds_;
};

}  // namespace fulgur::detail
