#pragma once

#include <optional>

#include "distributed/gradient_averager.h"
#include "loops/consensus.h"

namespace fulgur::detail {

/// When the ranks of a `fit` average their gradients, and what travels with them.
class GradientExchange {
 public:
  /// `weight`, that of the losses so far, is averaged along with the gradients.
  GradientExchange(const Group& group, NamedTensors parameters, Consensus& consensus, double& weight)
      : averager_(group, std::move(parameters)), ranks_(group.size()), consensus_(consensus), weight_(weight) {}

  /// Collective. Runs `backward`, and averages meanwhile. Unless `allow_unused`, each parameter must get a gradient.
  void during(const std::function<void()>& backward, bool allow_unused);

  /// The next `complete` is needed, even if this rank runs no backward pass before it.
  void expect() { is_due_ = true; }

  /// Collective. Averages what has not been yet.
  void complete();

 private:
  void finish();

  GradientAverager averager_;
  std::int64_t ranks_;
  Consensus& consensus_;
  double& weight_;
  bool is_due_ = false;
};

}  // namespace fulgur::detail
