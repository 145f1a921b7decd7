#include "loops/virtual_gradients.h"

#include <ATen/ATen.h>

#include "base/messages.h"
#include "distributed/access.h"

namespace fulgur::detail {

void VirtualGradients::begin() {
  trained_.clear();
  earlier_.clear();
  for (const auto& [name, parameter] : parameters_) {
    if (!parameter.requires_grad()) continue;
    trained_.push_back(parameter);
    earlier_.push_back(std::exchange(parameter.mutable_grad(), {}));
  }
  report_ = {.weights = {}, .used = std::vector<bool>(trained_.size())};
}

void VirtualGradients::take(double weight) {
  OrderedSum::Tensors term(trained_.size());
  for (std::size_t i = 0; i < trained_.size(); ++i) {
    term[i] = std::exchange(trained_[i].mutable_grad(), {});
    if (term[i].defined()) report_.used[i] = true;
    if (!term[i].defined()) term[i] = at::zeros_like(trained_[i]);
    if (term[i].is_sparse()) term[i] = term[i].to_dense();
  }
  sum_.add(std::move(term));
  report_.weights.push_back(weight);
}

double VirtualGradients::finish() {
  std::vector<bool> used = report_.used;
  double weight = 0;
  for (const Report& report : from_all(group_, "averaging gradients", std::move(report_))) {
    require(report.used.size() == used.size(),
            "Trainer: the ranks train different parameters. Freeze the same on all.");
    for (std::size_t i = 0; i < used.size(); ++i) used[i] = used[i] || report.used[i];
    for (const double one : report.weights) weight += one;
  }

  const at::NoGradGuard no_grad;
  const OrderedSum::Tensors sum = sum_.finish();
  for (std::size_t i = 0; i < trained_.size(); ++i) {
    if (used[i]) earlier_[i] = earlier_[i].defined() ? earlier_[i].add_(sum[i]) : sum[i];
    trained_[i].mutable_grad() = std::move(earlier_[i]);
  }
  return weight / static_cast<double>(ranks_);
}

}  // namespace fulgur::detail
