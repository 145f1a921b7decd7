#include "optim/gradients.h"

#include <ATen/ATen.h>
#include <ATen/OpMathType.h>

#include "device/kinds.h"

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

void multiply_gradients(const std::vector<at::Tensor>& parameters, const DeviceScalar& factor) {
  if (factor.is_known_as(1)) return;
  const at::NoGradGuard no_grad;
  for (const std::vector<at::Tensor>& kind : by_kind(gradient_elements(parameters))) {
    if (factor.on_device().defined()) {
      at::_foreach_mul_(kind, factor.as_tensor(kind[0].device(), at::toOpMathType(kind[0].scalar_type())));
    } else {
      at::_foreach_mul_(kind, factor.read());
    }
  }
}

}  // namespace fulgur::detail
