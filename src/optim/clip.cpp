#include <fulgur/optim/clip.h>

#include <ATen/ATen.h>

#include "base/messages.h"
#include "device/kinds.h"
#include "device/streams.h"
#include "optim/gradients.h"

namespace fulgur::optim {

using detail::gradient_elements;
using detail::parameters_of;

// torch::nn::utils::clip_grad_norm_ returns a double, and so waits for the device in every step.
at::Tensor clip_grad_norm(Optimizer& optimizer, double max_norm) {
  detail::require_at_least("clip_grad_norm", "max_norm", max_norm, 0);
  const at::NoGradGuard no_grad;
  const std::vector<at::Tensor> grads = gradient_elements(parameters_of(optimizer));
  if (grads.empty()) return at::zeros({});
  const auto kinds = detail::by_kind(grads);
  std::vector<at::Tensor> norms;
  norms.reserve(kinds.size());
  for (const auto& kind : kinds) norms.push_back(detail::upload(at::stack(at::_foreach_norm(kind)), grads[0].device()));
  at::Tensor norm = at::linalg_vector_norm(norms.size() == 1 ? norms[0] : at::cat(norms));
  const at::Tensor factor = (max_norm / (norm + 1e-6)).clamp_max_(1);
  for (const auto& kind : kinds) at::_foreach_mul_(kind, detail::upload(factor, kind[0].device()));
  return norm;
}

void clip_grad_value(Optimizer& optimizer, double limit) {
  detail::require_at_least("clip_grad_value", "limit", limit, 0);
  const at::NoGradGuard no_grad;
  for (const auto& kind : detail::by_kind(gradient_elements(parameters_of(optimizer)))) {
    at::_foreach_clamp_min_(kind, -limit);
    at::_foreach_clamp_max_(kind, limit);
  }
}

}  // namespace fulgur::optim
