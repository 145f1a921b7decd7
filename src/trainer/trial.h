#pragma once

#include <cstdint>
#include <functional>

#include <fulgur/trainer/trainer.h>

namespace fulgur::detail {

/// `options` for a run of so many steps that validates, shows and stores nothing.
TrainerOptions trial_options(TrainerOptions options, std::int64_t steps);

/// `options` for this rank's device alone, outside any job.
TrainerOptions on_own_device(TrainerOptions options);

/// Hands `code` a new Trainer that steps no schedulers. However that ends, it then puts back the module's tensors,
/// gradients and modes, the state of optimizers that outlive the Trainer, and the random state.
void run_trial(torch::nn::Module& module, const TrainerOptions& options, const std::function<void(Trainer&)>& code);

}  // namespace fulgur::detail
