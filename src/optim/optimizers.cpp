#include <fulgur/optim/optimizers.h>

#include <cmath>

#include <ATen/ATen.h>

#include "base/messages.h"
#include "optim/access.h"
#include "optim/bucket.h"

namespace fulgur::optim {
namespace {

using detail::Bucket;
using detail::Fusion;
using detail::require;
using detail::require_at_least;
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

template <class Options>
constexpr bool decoupled = std::same_as<Options, AdamWOptions>;

template <class Options>
constexpr std::string_view name_of = decoupled<Options> ? "AdamW" : "Adam";

template <class Options>
void check_adam(const Options& options) {
  require_at_least(name_of<Options>, "eps", options.eps, 0);
  require_at_least(name_of<Options>, "lr", options.lr, 0);
  require_at_least(name_of<Options>, "weight_decay", options.weight_decay, 0);
  for (const double beta : options.betas) {
    require(beta >= 0 && beta < 1, "{}: a beta is {}. Set it to 0 or more and below 1.", name_of<Options>, beta);
  }
}

template <class Options>
void update_adam(const Options& options, const Bucket& bucket) {
  bucket.require_dense(name_of<Options>);
  const double beta1 = options.betas[0];
  const double beta2 = options.betas[1];
  const Tensors steps = bucket.count_step();
  const Tensors means = bucket.state("exp_avg");
  const Tensors squares = bucket.state("exp_avg_sq");
  const Tensors peaks = options.amsgrad ? bucket.state("max_exp_avg_sq") : Tensors();
  if (bucket.is_fused()) {
    const auto kernel = [](const auto&... arguments) {
      decoupled<Options> ? at::_fused_adamw_(arguments...) : at::_fused_adam_(arguments...);
    };
    return kernel(bucket.params(), bucket.grads(), means, squares, peaks, steps, options.lr, beta1, beta2,
                  options.weight_decay, options.eps, options.amsgrad, options.maximize, std::nullopt, bucket.skip());
  }
  bucket.unless_skipped({means, squares, peaks}, [&] {
    using std::pow, std::sqrt;  // Or LibTorch's, for a tensor.
    const Tensors grads = bucket.effective_grads(options.maximize, decoupled<Options> ? 0 : options.weight_decay);
    if (decoupled<Options>) at::_foreach_mul_(bucket.params(), 1 - options.lr * options.weight_decay);
    at::_foreach_lerp_(means, grads, 1 - beta1);
    at::_foreach_mul_(squares, beta2);
    at::_foreach_addcmul_(squares, grads, grads, 1 - beta2);
    if (options.amsgrad) at::_foreach_maximum_(peaks, squares);
    const Tensors scales = at::_foreach_sqrt(options.amsgrad ? peaks : squares);
    bucket.divide(scales, [&](const auto& step) { return sqrt(1 - pow(beta2, step)); });
    at::_foreach_add_(scales, options.eps);
    bucket.add_quotients(means, scales, [&](const auto& step) { return -options.lr / (1 - pow(beta1, step)); });
  });
}

template <class Options>
void update_adam(const Optimizer& optimizer, const Options& options, const std::vector<Slot>& slots) {
  for (const Bucket& bucket : Bucket::sort(optimizer, slots, options.fused ? Fusion::Adam : Fusion::None))
    update_adam(options, bucket);
}

/// Touches only the rows that `grad` has.
void update_sparse_adagrad(const at::Tensor& param, const at::Tensor& grad, const at::Tensor& sum, double rate,
                           double eps) {
  const auto at_same_places = [&](const at::Tensor& values) {
    return at::_sparse_coo_tensor_unsafe(grad.indices(), values, grad.sizes(), grad.options());
  };
  sum.add_(at_same_places(grad.values().square()));
  param.add_(at_same_places(grad.values() / sum.sparse_mask(grad).values().sqrt().add_(eps)), rate);
}

}  // namespace

SGD::SGD(std::vector<at::Tensor> params, Options options, std::string group_name) {
  add_param_group(std::move(params), options, std::move(group_name));
}

void SGD::check(const Options& options) const {
  require_at_least("SGD", "lr", options.lr, 0);
  require_at_least("SGD", "momentum", options.momentum, 0);
  require_at_least("SGD", "weight_decay", options.weight_decay, 0);
  require(!options.nesterov || (options.momentum > 0 && options.dampening == 0),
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

Adam::Adam(std::vector<at::Tensor> params, Options options, std::string group_name) {
  add_param_group(std::move(params), options, std::move(group_name));
}

void Adam::check(const Options& options) const { check_adam(options); }

void Adam::update(const Options& options, const std::vector<Slot>& slots) { update_adam(*this, options, slots); }

AdamW::AdamW(std::vector<at::Tensor> params, Options options, std::string group_name) {
  add_param_group(std::move(params), options, std::move(group_name));
}

void AdamW::check(const Options& options) const { check_adam(options); }

void AdamW::update(const Options& options, const std::vector<Slot>& slots) { update_adam(*this, options, slots); }

RMSprop::RMSprop(std::vector<at::Tensor> params, Options options, std::string group_name) {
  add_param_group(std::move(params), options, std::move(group_name));
}

void RMSprop::check(const Options& options) const {
  require_at_least("RMSprop", "alpha", options.alpha, 0);
  require_at_least("RMSprop", "eps", options.eps, 0);
  require_at_least("RMSprop", "lr", options.lr, 0);
  require_at_least("RMSprop", "momentum", options.momentum, 0);
  require_at_least("RMSprop", "weight_decay", options.weight_decay, 0);
}

void RMSprop::update(const Options& options, const std::vector<Slot>& slots) {
  for (const Bucket& bucket : Bucket::sort(*this, slots, Fusion::None)) {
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

Adagrad::Adagrad(std::vector<at::Tensor> params, Options options, std::string group_name) {
  add_param_group(std::move(params), options, std::move(group_name));
}

void Adagrad::check(const Options& options) const {
  require_at_least("Adagrad", "eps", options.eps, 0);
  require_at_least("Adagrad", "initial_accumulator_value", options.initial_accumulator_value, 0);
  require_at_least("Adagrad", "lr", options.lr, 0);
  require_at_least("Adagrad", "lr_decay", options.lr_decay, 0);
  require_at_least("Adagrad", "weight_decay", options.weight_decay, 0);
}

void Adagrad::update(const Options& options, const std::vector<Slot>& slots) {
  const auto rate = [&](const auto& step) { return -options.lr / (1 + (step - 1) * options.lr_decay); };
  for (const Bucket& bucket : Bucket::sort(*this, slots, Fusion::None)) {
    const Tensors steps = bucket.count_step();
    const Tensors grads = bucket.effective_grads(options.maximize, options.weight_decay);
    const Tensors sums = bucket.state("sum", options.initial_accumulator_value);
    if (bucket.is_sparse()) {
      update_sparse_adagrad(bucket.params()[0], grads[0].coalesce(), sums[0], rate(steps[0].item<double>()),
                            options.eps);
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
