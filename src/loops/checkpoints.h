#pragma once

// Where checkpoints meet a run's hooks.

#include "checkpoint/checkpoint.h"
#include "checkpoint/restore.h"
#include "loops/run.h"

namespace fulgur::detail {

/// Composes a checkpoint for what has been requested, if anything, shows it to the hooks, and hands it to the saver.
/// Call it only at a safe point.
void save_requested(Run& run, const std::optional<FitState>& fit);

/// Shows `checkpoint` to the hooks, and then restores the weights, and with the position the data module.
void load_weights(Run& run, Checkpoint& checkpoint, const LoadOptions& options, const RestoreOptions& restore = {});

}  // namespace fulgur::detail
