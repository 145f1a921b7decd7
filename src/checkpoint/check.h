#pragma once

// Whether a fit can resume from a checkpoint. These change nothing, and throw errors that speak of "it".

#include <fulgur/core/restore_options.h>
#include <fulgur/optim/optimization.h>

#include "checkpoint/checkpoint.h"

namespace fulgur::detail {

/// What can be told from the file alone.
void check_resumable(const Checkpoint& checkpoint, const RestoreOptions& restore);

/// An optimizer may have fewer groups than were saved, since a callback may yet add the others.
void check_optimization_fits(const Checkpoint& checkpoint, const Optimization& optimization,
                             const RestoreOptions& restore);
/// An optimizer's state goes by the place of a parameter, and so would be another one's if they had changed places.
void check_same_order(const FitState& saved, const std::vector<std::string>& optimized);

void check_replica_fits(const ReplicaState& replica, const torch::nn::Module& module);

/// When `schedule` is stepped, in words.
std::string interval_of(const Schedule& schedule);

}  // namespace fulgur::detail
