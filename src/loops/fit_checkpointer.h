#pragma once

#include "checkpoint/changed_options.h"
#include "checkpoint/module_state.h"
#include "loops/checkpoints.h"
#include "loops/training_feeds.h"
#include "loops/updater.h"

namespace fulgur::detail {

/// The checkpoint that a call starts from.
struct StartingPoint {
  StartingPoint(Checkpoint file, RestoreOptions parts, at::Device device)
      : checkpoint(std::move(file)), restore(parts), rollback(device) {}

  Checkpoint checkpoint;
  RestoreOptions restore;
  Rollback rollback;
  /// Set if a fit is to take up the position, and the file has the state for that.
  std::shared_ptr<const FitState> resumed;
};

/// Takes the state of a fit loop's parts for a checkpoint, and gives it back to them.
class FitCheckpointer {
 public:
  FitCheckpointer(CallParts& parts, ModuleFlags& flags, Updater& updater, Tracker& tracker, TrainingFeeds& feeds)
      : parts_(parts),
        flags_(flags),
        updater_(updater),
        tracker_(tracker),
        feeds_(feeds),
        optimizer_options_(configured_options(parts.trainer.optimization)) {}

  /// Collective. The result is whole only on rank 0.
  FitState state();

  /// A resume has these steps, in this order, and user code runs between them. The first does all checks that are left,
  /// before it restores the callbacks. Those may then add parameter groups.
  void restore_callbacks(const StartingPoint& start);

  /// The second comes once the cursor is as saved, which a schedule may read. It restores the optimizers and the
  /// loggers. Optimizers that still lack groups wait.
  void restore_run(StartingPoint& start);

  /// The last three are collective, and the cursor moves to the present batches after the first. They come after the
  /// hooks that start a fit, so that what those draw and log again doesn't count twice.
  void restore_late_groups(const StartingPoint& start);
  void restore_values(const FitState& saved);
  void restore_ranks(const FitState& saved);

 private:
  std::vector<State> own_ranks();
  void restore_optimizers(const StartingPoint& start, const std::optional<FitState>& saved);
  void take_changed_options(StartingPoint& start, const std::optional<FitState>& saved);
  void restore_same_ranks(const FitState& saved);
  void start_other_ranks(const FitState& saved);

  CallParts& parts_;
  TrainerState& trainer_ = parts_.trainer;
  ModuleFlags& flags_;
  Updater& updater_;
  Tracker& tracker_;
  TrainingFeeds& feeds_;
  /// See `configured_options`.
  Value optimizer_options_;
  bool optimizers_wait_ = false;
};

}  // namespace fulgur::detail
