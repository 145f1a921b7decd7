#include "parallel/virtual_gradients.h"

#include <algorithm>
#include <numeric>

#include <ATen/ATen.h>

#include "base/messages.h"
#include "device/capabilities.h"
#include "distributed/access.h"
#include "distributed/channel.h"

namespace fulgur::detail {

// This may come after the first rank's forward pass, and so they also join the batch that is under way.
void VirtualGradients::add_parameters(const NamedTensors& added) {
  adopt_rank_zeros(group_, added);
  for (const auto& named : added) {
    parameters_.push_back(named);
    set_earlier_aside(named.second);
  }
}

at::Tensor VirtualGradients::accumulate(BatchWork& work, DeviceScalar& weight) {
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

void VirtualGradients::set_earlier_aside() {
  trained_.clear();
  earlier_.clear();
  weights_.clear();
  report_ = {.weights = std::vector<double>(), .used = {}};
  for (const auto& [name, parameter] : parameters_) set_earlier_aside(parameter);
}

void VirtualGradients::set_earlier_aside(const at::Tensor& parameter) {
  if (!parameter.requires_grad()) return;
  trained_.push_back(parameter);
  earlier_.push_back(std::exchange(parameter.mutable_grad(), {}));
  report_.used.push_back(false);
}

void VirtualGradients::take(const DeviceScalar& weight) {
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

DeviceScalar VirtualGradients::add_sum_to_earlier() {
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
DeviceScalar VirtualGradients::sum_of_weights(const std::vector<Report>& reports) const {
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

}  // namespace fulgur::detail
