#include "optim/gradients.h"

#include <ATen/ATen.h>

namespace fulgur::detail {

std::vector<at::Tensor> parameters_of(const optim::Optimizer& optimizer) {
  std::vector<at::Tensor> all;
  for (const optim::ParamGroup& group : optimizer.param_groups())
    all.insert(all.end(), group.params.begin(), group.params.end());
  return all;
}

std::vector<at::Tensor> gradient_elements(const std::vector<at::Tensor>& parameters) {
  std::vector<at::Tensor> found;
  for (const at::Tensor& parameter : parameters) {
    at::Tensor& gradient = parameter.mutable_grad();
    if (!gradient.defined()) continue;
    if (gradient.is_sparse()) gradient = gradient.coalesce();
    found.push_back(gradient.is_sparse() ? gradient._values() : gradient);
  }
  return found;
}

void multiply_gradients(const std::vector<at::Tensor>& parameters, double factor) {
  const at::NoGradGuard no_grad;
  if (const std::vector<at::Tensor> all = gradient_elements(parameters); !all.empty()) at::_foreach_mul_(all, factor);
}

}  // namespace fulgur::detail
