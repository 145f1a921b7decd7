#pragma once

// Whether a fit can resume from a checkpoint. These change nothing, and throw errors that speak of "it".

#include <fulgur/optim/optimization.h>

#include "checkpoint/checkpoint.h"

namespace fulgur::detail {

/// What can be told from the file alone.
void check_resumable(const Checkpoint& checkpoint);

/// An optimizer may have fewer groups than were saved, since a callback may yet add the others.
void check_optimization_fits(const Checkpoint& checkpoint, const Optimization& optimization);

void check_replica_fits(const ReplicaState& replica, const torch::nn::Module& module);

}  // namespace fulgur::detail
