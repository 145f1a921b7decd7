#include <ATen/ATen.h>

#include <fulgur/optim/optimizers.h>

#include "base/messages.h"
#include "optim/access.h"
#include "optim/bucket.h"

namespace fulgur::optim {
namespace {

using detail::Bucket;
using detail::Fusion;
using detail::Tensors;

constexpr std::string_view velocity_name = "momentum_buffer";

void update_sgd(const SGDOptions& options, const Bucket& bucket, bool first_step) {
  if (first_step && bucket.is_sparse())
    bucket.slots()[0].state.emplace(velocity_name, at::zeros_like(bucket.grads()[0]));
  const Tensors velocities = options.momentum == 0 ? Tensors() : bucket.state(velocity_name);
  if (bucket.is_fused()) {
    return at::_fused_sgd_(bucket.params(), bucket.grads(), velocities, options.weight_decay, options.momentum,
                           options.lr, options.dampening, options.nesterov, options.maximize, first_step, std::nullopt,
                           bucket.skip());
  }
  bucket.unless_skipped({velocities}, [&] {
    Tensors directions = bucket.effective_grads(options.maximize, options.weight_decay);
    if (options.momentum != 0) {
      if (!first_step) at::_foreach_mul_(velocities, options.momentum);
      at::_foreach_add_(velocities, directions, first_step ? 1 : 1 - options.dampening);
      directions = options.nesterov ? at::_foreach_add(directions, velocities, options.momentum) : velocities;
    }
    at::_foreach_add_(bucket.params(), directions, -options.lr);
  });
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
  // Momentum that a skipped step leaves at zero serves as none, unless dampening tells the first step from the others.
  const at::Tensor& skip = detail::OptimizerAccess::skip_flag(*this);
  if (!starting.empty() && options.dampening != 0 && skip.defined() && skip.item<bool>()) return;
  const Fusion fusion = options.fused ? Fusion::Sgd : Fusion::None;
  for (const Bucket& bucket : Bucket::sort(*this, starting, fusion)) update_sgd(options, bucket, true);
  for (const Bucket& bucket : Bucket::sort(*this, moving, fusion)) update_sgd(options, bucket, false);
}

}  // namespace fulgur::optim
