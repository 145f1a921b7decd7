#pragma once

#include <cstdint>
#include <functional>

#include <fulgur/trainer/trainer.h>

namespace fulgur::detail {

/// The options of `trainer` for a run of so many steps on its ranks that validates, shows and stores nothing.
TrainerOptions trial_options(const Trainer& trainer, std::int64_t steps);

/// Hands `code` a new Trainer that steps no schedulers. However that ends, it then puts back the module's tensors,
/// gradients and modes, the state of optimizers that outlive the Trainer, and the random state.
void run_trial(torch::nn::Module& module, const TrainerOptions& options, const std::function<void(Trainer&)>& code);

}  // namespace fulgur::detail
