#include "optim/gradient_mask.h"

#include <ATen/ATen.h>

namespace fulgur::detail {

// NOLINTNEXTLINE(bugprone-exception-escape): the hooks are there
GradientMask::~GradientMask() {
  for (const auto& [parameter, hook] : hooks_) parameter.remove_hook(hook);
}

ScopedValue<at::Tensor> GradientMask::apply(at::Tensor discards) {
  // A frozen parameter takes no hook until it is thawed.
  std::erase_if(parameters_, [this](const at::Tensor& parameter) {
    if (!parameter.requires_grad()) return false;
    hooks_.emplace_back(parameter, parameter.register_hook([this](const at::Tensor& one) { return masked(one); }));
    return true;
  });
  return {discards_, std::move(discards)};
}

at::Tensor GradientMask::masked(const at::Tensor& gradient) const {
  if (!discards_.defined() || !gradient.defined()) return {};
  if (gradient.is_sparse()) return discards_.item<bool>() ? at::zeros_like(gradient) : gradient;
  return at::where(discards_.to(gradient.device()), 0, gradient);
}

}  // namespace fulgur::detail
