#pragma once

#include "models/pt2_program.h"
#include "supervised/network.h"

namespace fulgur::detail {

/// What `Network::run` does in eval mode, as one program that PyTorch can run.
struct InferenceProgram {
  /// The network's model is an `Mlp` or a .pt2 file. `weights` is the `state_dict` of its owner, and `target` the name
  /// of the array that it has learnt.
  InferenceProgram(const Network& network, const State& weights, const std::string& target);

  Pt2Program program;
  /// Made-up values for the network's inputs, among them those that the program no longer takes.
  torch::OrderedDict<std::string, at::Tensor> examples;
};

}  // namespace fulgur::detail
