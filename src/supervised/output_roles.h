#pragma once

#include <string>
#include <vector>

#include "libtorch/models/graph.h"

namespace fulgur::detail {

/// Which of a model's outputs are its losses, other single numbers, and scores. One batch decides that for all, since
/// `squeeze()` makes a single number of the scores too in a batch of one.
class OutputRoles {
 public:
  /// For a model that computes its own loss: "loss", or else its only number, or else the sum of a dict of losses.
  /// Throws if there is none, or if it isn't clear.
  static OutputRoles with_own_loss(const ModelOutputs& outputs);
  /// For a model whose outputs are compared with so many `targets`.
  static OutputRoles for_targets(const ModelOutputs& outputs, std::size_t targets);

  at::Tensor own_loss(const ModelOutputs& outputs) const;
  /// The numbers to log beside the loss, under the names to log them by.
  ModelOutputs numbers(const ModelOutputs& outputs) const;
  /// Those that are neither.
  ModelOutputs scores(const ModelOutputs& outputs) const;

 private:
  void check_sum(const ModelOutputs& outputs) const;

  /// Their sum is the model's own loss.
  std::vector<std::string> losses_;
  /// With the parts of that sum, if it has several.
  std::vector<std::string> numbers_;
  /// Whether no output's name says that it is the whole loss.
  bool is_inferred_ = false;
};

}  // namespace fulgur::detail
