#pragma once

#include <vector>

#include "distributed/ordered_sum.h"
#include "parallel/parallelism.h"

namespace fulgur::detail {

/// Sums one batch's gradients over the virtual ranks, and adds that to the gradients that were there.
///
/// It does so in every batch, also while accumulating: otherwise each rank would need gradients of its own.
class VirtualGradients final : public GradientReducer {
 public:
  VirtualGradients(Parallelism& ranks, const Group& group, at::Device device, NamedTensors parameters,
                   Consensus& consensus)
      : ranks_(ranks),
        group_(group),
        device_(device),
        parameters_(std::move(parameters)),
        consensus_(consensus),
        sum_(group, ranks.ranks().total) {}

  void add_parameters(const NamedTensors& added) override;
  at::Tensor accumulate(BatchWork& work, DeviceScalar& weight) override;

  /// The gradients are only summed, and dividing a loss costs less than dividing them.
  DeviceScalar factor_for(const DeviceScalar& weight) const override { return weight / total(); }

  /// A request must take effect as it does in one process.
  void agree() override { consensus_.reach(); }

 private:
  struct Report {
    /// Unset if one of them is on a device.
    std::optional<std::vector<double>> weights;
    /// By parameter that needs a gradient: whether it got one.
    std::vector<bool> used;
  };

  double total() const { return static_cast<double>(ranks_.ranks().total); }
  void set_earlier_aside();
  void set_earlier_aside(const at::Tensor& parameter);
  /// Takes what a rank's backward pass has left in the parameters, with the weight of its loss.
  void take(const DeviceScalar& weight);
  /// Collective. Returns the mean of the weights.
  DeviceScalar add_sum_to_earlier();
  DeviceScalar sum_of_weights(const std::vector<Report>& reports) const;

  Parallelism& ranks_;
  Group group_;
  at::Device device_;
  NamedTensors parameters_;
  Consensus& consensus_;
  OrderedSum sum_;
  std::vector<at::Tensor> trained_;
  std::vector<at::Tensor> earlier_;
  std::vector<DeviceScalar> weights_;
  Report report_;
};

}  // namespace fulgur::detail
