#include <algorithm>
#include <numeric>

#include <ATen/ATen.h>

#include "base/messages.h"
#include "device/capabilities.h"
#include "distributed/access.h"
#include "distributed/channel.h"
#include "distributed/ordered_sum.h"
#include "parallel/virtual_ranks.h"

namespace fulgur::detail {
namespace {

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

  // This may come after the first rank's forward pass, and so they also join the batch that is under way.
  void add_parameters(const NamedTensors& added) override {
    adopt_rank_zeros(group_, added);
    for (const auto& named : added) {
      parameters_.push_back(named);
      set_earlier_aside(named.second);
    }
  }

  at::Tensor accumulate(BatchWork& work, DeviceScalar& weight) override {
    work.zero_grad();
    set_earlier_aside();
    at::Tensor first_loss;
    ranks_.for_each_rank([&](std::int64_t lane) {
      DeviceScalar own_weight = 0;
      const at::Tensor loss = work.backward(work.forward(lane), own_weight);
      if (lane == 0) first_loss = loss;
      take(own_weight);
    });
    weight = weight + add_sum_to_earlier();
    return first_loss;
  }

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

  void set_earlier_aside() {
    trained_.clear();
    earlier_.clear();
    weights_.clear();
    report_ = {.weights = std::vector<double>(), .used = {}};
    for (const auto& [name, parameter] : parameters_) set_earlier_aside(parameter);
  }

  void set_earlier_aside(const at::Tensor& parameter) {
    if (!parameter.requires_grad()) return;
    trained_.push_back(parameter);
    earlier_.push_back(std::exchange(parameter.mutable_grad(), {}));
    report_.used.push_back(false);
  }

  /// Takes what a rank's backward pass has left in the parameters, with the weight of its loss.
  void take(const DeviceScalar& weight) {
    OrderedSum::Tensors term(trained_.size());
    for (std::size_t i = 0; i < trained_.size(); ++i) {
      term[i] = std::exchange(trained_[i].mutable_grad(), {});
      if (term[i].defined()) report_.used[i] = true;
      if (!term[i].defined()) term[i] = at::zeros_like(trained_[i]);
      if (term[i].is_sparse()) term[i] = term[i].to_dense();
    }
    sum_.add(std::move(term));
    weights_.push_back(weight);
    if (weight.on_device().defined()) report_.weights.reset();
    if (report_.weights) report_.weights->push_back(weight.read());
  }

  /// Collective. Returns the mean of the weights.
  DeviceScalar add_sum_to_earlier() {
    std::vector<bool> used = report_.used;
    const std::vector<Report> reports = from_all(group_, "averaging gradients", std::move(report_));
    for (const Report& report : reports) {
      require(report.used.size() == used.size(),
              "Trainer: the ranks train different parameters. Freeze the same on all.");
      for (std::size_t i = 0; i < used.size(); ++i) used[i] = used[i] || report.used[i];
    }

    const at::NoGradGuard no_grad;
    const OrderedSum::Tensors sum = sum_.finish();
    for (std::size_t i = 0; i < trained_.size(); ++i) {
      if (used[i]) earlier_[i] = earlier_[i].defined() ? earlier_[i].add_(sum[i]) : sum[i];
      trained_[i].mutable_grad() = std::move(earlier_[i]);
    }
    return sum_of_weights(reports) / total();
  }

  // Either way, the order of the sum doesn't depend on the number of processes.
  DeviceScalar sum_of_weights(const std::vector<Report>& reports) const {
    if (std::ranges::all_of(reports, [](const Report& report) { return report.weights.has_value(); })) {
      double sum = 0;
      for (const Report& report : reports) sum = std::accumulate(report.weights->begin(), report.weights->end(), sum);
      return sum;
    }
    std::vector<at::Tensor> own;
    own.reserve(weights_.size());
    for (const DeviceScalar& weight : weights_) own.push_back(weight.as_tensor(device_, widest_type(device_)));
    const at::Tensor row = at::stack(own);
    return DeviceScalar::of((group_.size() == 1 ? row : GroupAccess::channel(group_).gather(row).view(-1)).sum());
  }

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

}  // namespace

std::unique_ptr<GradientReducer> VirtualRanks::attach(const GradientSource& source, Consensus& consensus) {
  auto reducer = std::make_unique<VirtualGradients>(*this, group_, device_, source.parameters, consensus);
  share_model(source);
  return reducer;
}

}  // namespace fulgur::detail
