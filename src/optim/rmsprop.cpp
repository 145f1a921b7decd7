#include <ATen/ATen.h>

#include <fulgur/optim/optimizers.h>

#include "base/messages.h"
#include "optim/bucket.h"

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
  using detail::Tensors;
  for (const detail::Bucket& bucket : detail::Bucket::sort(*this, slots, detail::Fusion::None)) {
    bucket.require_dense("RMSprop");
    bucket.count_step();
    const Tensors squares = bucket.state("square_avg");
    const Tensors means = options.centered ? bucket.state("grad_avg") : Tensors();
    const Tensors velocities = options.momentum > 0 ? bucket.state("momentum_buffer") : Tensors();
    bucket.unless_skipped({squares, means, velocities}, [&] {
      const Tensors grads = bucket.effective_grads(options.maximize, options.weight_decay);
      at::_foreach_mul_(squares, options.alpha);
      at::_foreach_addcmul_(squares, grads, grads, 1 - options.alpha);
      if (options.centered) at::_foreach_lerp_(means, grads, 1 - options.alpha);
      const Tensors scales =
          at::_foreach_sqrt(options.centered ? at::_foreach_addcmul(squares, means, means, -1) : squares);
      at::_foreach_add_(scales, options.eps);
      if (velocities.empty()) return at::_foreach_addcdiv_(bucket.params(), grads, scales, -options.lr);
      at::_foreach_mul_(velocities, options.momentum);
      at::_foreach_addcdiv_(velocities, grads, scales);
      at::_foreach_add_(bucket.params(), velocities, -options.lr);
    });
  }
}

}  // namespace fulgur::optim
