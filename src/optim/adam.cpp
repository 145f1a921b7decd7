#include <cmath>

#include <ATen/ATen.h>

#include <fulgur/optim/optimizers.h>

#include "base/messages.h"
#include "optim/update.h"

namespace fulgur::optim {
namespace {

template <class Options>
constexpr bool decoupled = std::same_as<Options, AdamWOptions>;

template <class Options>
constexpr std::string_view name_of = decoupled<Options> ? "AdamW" : "Adam";

template <class Options>
void check_adam(const Options& options) {
  detail::require_at_least(name_of<Options>, "eps", options.eps, 0);
  detail::require_at_least(name_of<Options>, "lr", options.lr, 0);
  detail::require_at_least(name_of<Options>, "weight_decay", options.weight_decay, 0);
  for (const double beta : options.betas) {
    detail::require(beta >= 0 && beta < 1, "{}: a beta is {}. Set it to 0 or more and below 1.", name_of<Options>,
                    beta);
  }
}

template <class Options>
void plain_update(const Options& options, const Slot& slot) {
  using detail::as_real;
  detail::require_dense_gradient(slot, name_of<Options>);
  const auto [beta1, beta2] = options.betas;
  const double step = detail::count_step(slot);
  const at::Tensor grad =
      as_real(detail::effective_gradient(slot, options.maximize, decoupled<Options> ? 0 : options.weight_decay));
  if (decoupled<Options>) slot.param.mul_(1 - options.lr * options.weight_decay);

  const at::Tensor mean = as_real(detail::state_tensor(slot, "exp_avg")).lerp_(grad, 1 - beta1);
  at::Tensor square = as_real(detail::state_tensor(slot, "exp_avg_sq")).mul_(beta2).addcmul_(grad, grad, 1 - beta2);
  if (options.amsgrad) square = as_real(detail::state_tensor(slot, "max_exp_avg_sq")).clamp_min_(square);
  const at::Tensor scale = (square.sqrt() / std::sqrt(1 - std::pow(beta2, step))).add_(options.eps);
  as_real(slot.param).addcdiv_(mean, scale, -options.lr / (1 - std::pow(beta1, step)));
}

template <class Options>
void fused_update(const Options& options, const detail::Bucket& bucket) {
  const std::vector<at::Tensor> steps = bucket.count_steps();
  const auto peaks = options.amsgrad ? bucket.state("max_exp_avg_sq") : std::vector<at::Tensor>();
  constexpr auto kernel = decoupled<Options> ? &at::_ops::_fused_adamw_::call : &at::_ops::_fused_adam_::call;
  kernel(bucket.params, bucket.grads, bucket.state("exp_avg"), bucket.state("exp_avg_sq"), peaks, steps, options.lr,
         options.betas[0], options.betas[1], options.weight_decay, options.eps, options.amsgrad, options.maximize,
         std::nullopt, std::nullopt);
}

template <class Options>
void update_adam(const Options& options, const std::vector<Slot>& slots) {
  const detail::Buckets buckets = detail::sort_into_buckets(slots, options.fused);
  for (const Slot& slot : buckets.plain) plain_update(options, slot);
  for (const detail::Bucket& bucket : buckets.fused) fused_update(options, bucket);
}

}  // namespace

Adam::Adam(std::vector<at::Tensor> params, Options options, std::string group_name) {
  add_param_group(std::move(params), options, std::move(group_name));
}

void Adam::check(const Options& options) const { check_adam(options); }

void Adam::update(const Options& options, const std::vector<Slot>& slots) { update_adam(options, slots); }

AdamW::AdamW(std::vector<at::Tensor> params, Options options, std::string group_name) {
  add_param_group(std::move(params), options, std::move(group_name));
}

void AdamW::check(const Options& options) const { check_adam(options); }

void AdamW::update(const Options& options, const std::vector<Slot>& slots) { update_adam(options, slots); }

}  // namespace fulgur::optim
