// The tensors that a fit trains, whether or not they are the module's, and their gradients.
#pragma once

#include <string>
#include <vector>

#include <fulgur/optim/optimization.h>

#include "distributed/replica.h"

namespace fulgur::detail {

/// Those that an optimizer has and the module never registered, under made-up names.
NamedTensors unregistered_parameters(const torch::nn::Module& module, const Optimization& optimization);
/// The module's, a tied one once, and then those.
NamedTensors all_parameters(const torch::nn::Module& module, const Optimization& optimization);
/// The name of each of the optimizers' parameters, in their order.
std::vector<std::string> names_in_optimizers(const torch::nn::Module& module, const Optimization& optimization);

/// The gradients that `parameters` have, by name.
State gradients_of(const NamedTensors& parameters);
/// Passes over the names and shapes that `parameters` lack.
void restore_gradients(const NamedTensors& parameters, const State& gradients);
/// Lets `gradients` use the memory of those of `other` that are equal, which a file then holds once.
void share_equal_gradients(State& gradients, const State& other);

}  // namespace fulgur::detail
