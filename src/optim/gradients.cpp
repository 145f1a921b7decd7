#include "optim/gradients.h"

#include <limits>
#include <map>

#include <ATen/ATen.h>
#include <ATen/OpMathType.h>

#include "device/kinds.h"
#include "state/deferred.h"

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

DeviceScalar has_nonfinite_gradients(const std::vector<at::Tensor>& parameters) {
  const at::NoGradGuard no_grad;
  std::vector<at::Tensor> gradients = gradient_elements(parameters);
  std::erase_if(gradients, [](const at::Tensor& gradient) { return gradient.numel() == 0; });
  DeviceScalar found = 0;
  // Unlike a sum of squares, the largest magnitude can't overflow.
  for (const std::vector<at::Tensor>& kind : by_kind(gradients)) {
    const at::Tensor largest = at::stack(at::_foreach_norm(kind, std::numeric_limits<double>::infinity()));
    found = found.combined(DeviceScalar::of(largest.isfinite().all().logical_not()), Reduce::Max);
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

void separate_gradients(std::span<const std::pair<std::string, at::Tensor>> parameters) {
  std::multimap<const std::byte*, at::Tensor*> by_address;
  for (const auto& [name, parameter] : parameters) {
    at::Tensor& gradient = parameter.mutable_grad();
    if (gradient.defined() && gradient.has_storage() && gradient.storage().use_count() > 1 && !Deferred::of(gradient))
      by_address.emplace(static_cast<const std::byte*>(gradient.const_data_ptr()), &gradient);
  }
  const std::byte* end = nullptr;
  for (const auto& [start, gradient] : by_address) {
    if (std::less()(start, end)) {
      *gradient = gradient->clone();
    } else {
      end = start + gradient->nbytes();
    }
  }
}

}  // namespace fulgur::detail
