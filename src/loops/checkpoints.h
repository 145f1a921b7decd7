#pragma once

// Where checkpoints meet a run's hooks.

#include "checkpoint/checkpoint.h"
#include "checkpoint/restore.h"
#include "loops/call_parts.h"

namespace fulgur::detail {

/// Composes a checkpoint for what has been requested, if anything, shows it to the hooks, and hands it to the saver.
/// Collective, and only at a safe point. A state that has turned NaN takes the place of no sound file. If a request is
/// dropped for that, this warns, or if it `must_save` throws.
void save_requested(CallParts& parts, const std::optional<FitState>& fit, bool must_save = false);

struct LoadPurpose {
  /// Whether training goes on from the file, and so needs the trained weights rather than their average.
  bool continues_training = false;
  /// Whether training or another file follows, so that unless loading is strict, weights of another shape are left out.
  bool is_warm_start = false;
  /// Off if another file is loaded after this one.
  bool restores_data = true;
  RestoreOptions restore{};
};

/// Shows `checkpoint` to the hooks, and then restores the weights and the data module.
void load_weights(CallParts& parts, Checkpoint& checkpoint, const LoadOptions& options,
                  const LoadPurpose& purpose = {});

}  // namespace fulgur::detail
