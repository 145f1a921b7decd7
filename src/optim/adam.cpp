#include <cmath>

#include <ATen/ATen.h>

#include <fulgur/optim/optimizers.h>

#include "base/messages.h"
#include "optim/bucket.h"

namespace fulgur::optim {
namespace {

using detail::Bucket;
using detail::Fusion;
using detail::Tensors;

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

}  // namespace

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

}  // namespace fulgur::optim
