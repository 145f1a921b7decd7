#include <ATen/ATen.h>

#include <fulgur/optim/optimizers.h>

#include "base/messages.h"
#include "optim/update.h"

namespace fulgur::optim {
namespace {

constexpr std::string_view velocity_name = "momentum_buffer";

void plain_update(const SGDOptions& options, const Slot& slot) {
  at::Tensor direction = detail::effective_gradient(slot, options.maximize, options.weight_decay);
  if (options.momentum != 0) {
    at::Tensor& velocity = slot.state[std::string(velocity_name)];
    velocity =
        velocity.defined() ? velocity.mul_(options.momentum).add_(direction, 1 - options.dampening) : direction.clone();
    direction = options.nesterov ? direction.add(velocity, options.momentum) : velocity;
  }
  slot.param.add_(direction, -options.lr);
}

void update_all(const SGDOptions& options, const std::vector<Slot>& slots, bool first_step) {
  const detail::Buckets buckets = detail::sort_into_buckets(slots, options.fused);
  for (const Slot& slot : buckets.plain) plain_update(options, slot);
  for (const detail::Bucket& bucket : buckets.fused) {
    const auto velocities = options.momentum == 0 ? std::vector<at::Tensor>() : bucket.state(velocity_name);
    at::_fused_sgd_(bucket.params, bucket.grads, velocities, options.weight_decay, options.momentum, options.lr,
                    options.dampening, options.nesterov, options.maximize, first_step);
  }
}

}  // namespace

SGD::SGD(std::vector<at::Tensor> params, Options options, std::string group_name) {
  add_param_group(std::move(params), options, std::move(group_name));
}

void SGD::check(const Options& options) const {
  detail::require_at_least("SGD", "lr", options.lr, 0);
  detail::require_at_least("SGD", "momentum", options.momentum, 0);
  detail::require_at_least("SGD", "weight_decay", options.weight_decay, 0);
  detail::require(!options.nesterov || (options.momentum > 0 && options.dampening == 0),
                  "SGD: nesterov is on with momentum {} and dampening {}. Set a momentum above 0 and no dampening.",
                  options.momentum, options.dampening);
}

// The kernel starts momentum for all of its parameters or none, but a parameter may get its first gradient late.
void SGD::update(const Options& options, const std::vector<Slot>& slots) {
  std::vector<Slot> starting;
  std::vector<Slot> moving;
  for (const Slot& slot : slots) {
    (options.momentum != 0 && !slot.state.contains(velocity_name) ? starting : moving).push_back(slot);
  }
  update_all(options, starting, true);
  update_all(options, moving, false);
}

}  // namespace fulgur::optim
