#pragma once

#include <vector>

#include "device/device_scalar.h"
#include "distributed/ordered_sum.h"
#include "distributed/replica.h"

namespace fulgur::detail {

/// Sums one batch's gradients over the virtual ranks, and adds that to the gradients that were there.
///
/// It does so in every batch, also while accumulating: otherwise each rank would need gradients of its own.
class VirtualGradients {
 public:
  VirtualGradients(const Group& group, at::Device device, std::int64_t ranks, NamedTensors parameters)
      : group_(group), device_(device), ranks_(ranks), parameters_(std::move(parameters)), sum_(group, ranks) {}

  /// Sets the earlier gradients aside.
  void begin();

  /// Takes what the next lane's backward pass has left in the parameters, with the weight of its loss.
  void take(const DeviceScalar& weight);

  /// Collective. Returns the mean of the weights.
  DeviceScalar finish();

 private:
  struct Report {
    /// Unset if one of them is on a device.
    std::optional<std::vector<double>> weights;
    /// By parameter that needs a gradient: whether it got one.
    std::vector<bool> used;
  };

  DeviceScalar sum_of_weights(const std::vector<Report>& reports) const;

  Group group_;
  at::Device device_;
  std::int64_t ranks_;
  NamedTensors parameters_;
  OrderedSum sum_;
  std::vector<at::Tensor> trained_;
  std::vector<at::Tensor> earlier_;
  std::vector<DeviceScalar> weights_;
  Report report_;
};

}  // namespace fulgur::detail
