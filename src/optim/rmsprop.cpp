#include <ATen/ATen.h>

#include <fulgur/optim/optimizers.h>

#include "base/messages.h"
#include "optim/update.h"

namespace fulgur::optim {

RMSprop::RMSprop(std::vector<at::Tensor> params, Options options, std::string group_name) {
  add_param_group(std::move(params), options, std::move(group_name));
}

void RMSprop::check(const Options& options) const {
  detail::require_at_least("RMSprop", "alpha", options.alpha, 0);
  detail::require_at_least("RMSprop", "eps", options.eps, 0);
  detail::require_at_least("RMSprop", "lr", options.lr, 0);
  detail::require_at_least("RMSprop", "momentum", options.momentum, 0);
  detail::require_at_least("RMSprop", "weight_decay", options.weight_decay, 0);
}

void RMSprop::update(const Options& options, const std::vector<Slot>& slots) {
  for (const Slot& slot : slots) {
    detail::require_dense_gradient(slot, "RMSprop");
    detail::count_step(slot);
    const auto state = [&](std::string_view name) { return detail::as_real(detail::state_tensor(slot, name)); };
    const at::Tensor param = detail::as_real(slot.param);
    const at::Tensor grad = detail::as_real(detail::effective_gradient(slot, options.maximize, options.weight_decay));

    at::Tensor variance = state("square_avg").mul_(options.alpha).addcmul_(grad, grad, 1 - options.alpha);
    if (options.centered) {
      const at::Tensor mean = state("grad_avg").lerp_(grad, 1 - options.alpha);
      variance = variance.addcmul(mean, mean, -1);
    }
    const at::Tensor scale = variance.sqrt().add_(options.eps);
    if (options.momentum > 0) {
      param.add_(state("momentum_buffer").mul_(options.momentum).addcdiv_(grad, scale), -options.lr);
    } else {
      param.addcdiv_(grad, scale, -options.lr);
    }
  }
}

}  // namespace fulgur::optim
