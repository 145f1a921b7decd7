#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>
#include <torch/ordered_dict.h>

#include "libtorch/models/structure.h"

namespace fulgur::detail {

using ModelOutputs = torch::OrderedDict<std::string, at::Tensor>;

/// The computation that a model's file describes, on the weights and in the modes of its layers.
class ModelGraph {
 public:
  virtual ~ModelGraph() = default;

  /// There is one of `inputs` for each of the `input_names`. One that is left out is undefined.
  virtual ModelOutputs run(const std::vector<at::Tensor>& inputs) = 0;

  std::vector<std::string> input_names;
  /// Whether the file says what type each input has. It is then converted to that.
  bool converts_inputs = false;
  /// Whether its code assigns to attributes of the model. Otherwise, threads may run it at once in one mode.
  bool assigns_attributes = false;
  Structure structure;
  /// By the name of a layer, its class in Python with the package, where the file tells.
  std::map<std::string, std::string> classes;
  /// The places of the inputs whose first column it never reads. See shifts.h.
  std::set<std::size_t> shifted_inputs;
};

}  // namespace fulgur::detail
