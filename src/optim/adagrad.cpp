#include <ATen/ATen.h>

#include <fulgur/optim/optimizers.h>

#include "base/messages.h"
#include "optim/bucket.h"

namespace fulgur::optim {
namespace {

using detail::Bucket;
using detail::Fusion;
using detail::Tensors;

/// Touches only the rows that `grad` has.
void sparse_update(const at::Tensor& param, const at::Tensor& grad, const at::Tensor& sum, double rate, double eps) {
  const auto at_same_places = [&](const at::Tensor& values) {
    return at::_sparse_coo_tensor_unsafe(grad.indices(), values, grad.sizes(), grad.options());
  };
  sum.add_(at_same_places(grad.values().square()));
  param.add_(at_same_places(grad.values() / sum.sparse_mask(grad).values().sqrt().add_(eps)), rate);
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
  const auto rate = [&](const auto& step) { return -options.lr / (1 + (step - 1) * options.lr_decay); };
  for (const Bucket& bucket : Bucket::sort(*this, slots, Fusion::None)) {
    const Tensors steps = bucket.count_step();
    const Tensors grads = bucket.effective_grads(options.maximize, options.weight_decay);
    const Tensors sums = bucket.state("sum", options.initial_accumulator_value);
    if (bucket.is_sparse()) {
      sparse_update(bucket.params()[0], grads[0].coalesce(), sums[0], rate(steps[0].item<double>()), options.eps);
      continue;
    }
    bucket.unless_skipped({sums}, [&] {
      at::_foreach_addcmul_(sums, grads, grads);
      const Tensors scales = at::_foreach_sqrt(sums);
      at::_foreach_add_(scales, options.eps);
      bucket.add_quotients(grads, scales, rate);
    });
  }
}

}  // namespace fulgur::optim
