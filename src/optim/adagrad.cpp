#include <ATen/ATen.h>

#include <fulgur/optim/optimizers.h>

#include "base/messages.h"
#include "optim/update.h"

namespace fulgur::optim {
namespace {

/// Touches only the rows that `grad` has.
void sparse_update(const at::Tensor& param, const at::Tensor& grad, const at::Tensor& sum, double lr, double eps) {
  const auto at_same_places = [&](const at::Tensor& values) {
    return at::_sparse_coo_tensor_unsafe(grad.indices(), values, grad.sizes(), grad.options());
  };
  sum.add_(at_same_places(grad.values().square()));
  param.add_(at_same_places(grad.values() / sum.sparse_mask(grad).values().sqrt().add_(eps)), -lr);
}

}  // namespace

Adagrad::Adagrad(std::vector<at::Tensor> params, Options options, std::string group_name) {
  add_param_group(std::move(params), options, std::move(group_name));
}

void Adagrad::check(const Options& options) const {
  detail::require_at_least("Adagrad", "eps", options.eps, 0);
  detail::require_at_least("Adagrad", "initial_accumulator_value", options.initial_accumulator_value, 0);
  detail::require_at_least("Adagrad", "lr", options.lr, 0);
  detail::require_at_least("Adagrad", "lr_decay", options.lr_decay, 0);
  detail::require_at_least("Adagrad", "weight_decay", options.weight_decay, 0);
}

void Adagrad::update(const Options& options, const std::vector<Slot>& slots) {
  using detail::as_real;
  for (const Slot& slot : slots) {
    const double lr = options.lr / (1 + (detail::count_step(slot) - 1) * options.lr_decay);
    const at::Tensor grad = detail::effective_gradient(slot, options.maximize, options.weight_decay);
    const at::Tensor& sum = detail::state_tensor(slot, "sum", options.initial_accumulator_value);
    if (grad.is_sparse()) {
      sparse_update(slot.param, grad.coalesce(), sum, lr, options.eps);
    } else {
      const at::Tensor real = as_real(grad);
      as_real(slot.param).addcdiv_(real, as_real(sum).addcmul_(real, real).sqrt().add_(options.eps), -lr);
    }
  }
}

}  // namespace fulgur::optim
