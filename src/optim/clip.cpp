#include <fulgur/optim/clip.h>

#include <ATen/ATen.h>

#include "base/messages.h"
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
  at::Tensor norm = at::linalg_vector_norm(at::stack(at::_foreach_norm(grads)));
  at::_foreach_mul_(grads, (max_norm / (norm + 1e-6)).clamp_max_(1));
  return norm;
}

void clip_grad_value(Optimizer& optimizer, double limit) {
  detail::require_at_least("clip_grad_value", "limit", limit, 0);
  const at::NoGradGuard no_grad;
  for (const at::Tensor& grad : gradient_elements(parameters_of(optimizer))) grad.clamp_(-limit, limit);
}

}  // namespace fulgur::optim
