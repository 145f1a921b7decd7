#pragma once

#include <optional>

#include "device/device_scalar.h"
#include "distributed/gradient_averager.h"
#include "loops/consensus.h"

namespace fulgur::detail {

/// When the ranks of a `fit` average their gradients, and what travels with them.
class GradientExchange {
 public:
  /// `weight`, that of the losses so far, is averaged along with the gradients. Without `overlaps`, nothing is sent
  /// until the backward pass is over.
  GradientExchange(const Group& group, NamedTensors parameters, Consensus& consensus, DeviceScalar& weight,
                   bool overlaps)
      : group_(group),
        averager_(group, std::move(parameters)),
        consensus_(consensus),
        weight_(weight),
        overlaps_(overlaps) {}

  /// Collective. Runs `backward`, and averages meanwhile. Unless `allow_unused`, each parameter must get a gradient.
  void during(const std::function<void()>& backward, bool allow_unused);

  /// The next `complete` is needed, even if this rank runs no backward pass before it.
  void expect() { is_due_ = true; }

  /// Collective. Averages what has not been yet.
  void complete();

 private:
  void finish();
  DeviceScalar sum_on_device(const DeviceScalar& own) const;

  Group group_;
  GradientAverager averager_;
  Consensus& consensus_;
  DeviceScalar& weight_;
  bool overlaps_;
  bool is_due_ = false;
};

}  // namespace fulgur::detail
