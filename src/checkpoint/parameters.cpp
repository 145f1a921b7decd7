#include "checkpoint/parameters.h"

#include <unordered_map>
#include <unordered_set>

#include "base/text.h"
#include "libtorch/tensors.h"
#include "optim/gradients.h"
#include "state/deferred.h"
#include "state/dtypes.h"
#include "state/tree.h"

namespace fulgur::detail {
namespace {

bool have_same_bits(const at::Tensor& one, const at::Tensor& other) {
  const auto is_plain = [](const at::Tensor& tensor) {
    return tensor.layout() == at::kStrided && !Deferred::of(tensor) && tensor.is_non_overlapping_and_dense();
  };
  return is_plain(one) && is_plain(other) && one.dtype() == other.dtype() && one.sizes() == other.sizes() &&
         one.strides() == other.strides() && bytes_of(one.cpu()) == bytes_of(other.cpu());
}

}  // namespace

NamedTensors unregistered_parameters(const torch::nn::Module& module, const Optimization& optimization) {
  NamedTensors found;
  std::unordered_set<const void*> seen;
  for (const auto& [name, parameter] : distinct_parameters(module)) seen.insert(identity_of(parameter));
  for (const auto& optimizer : optimization.optimizers()) {
    for (const at::Tensor& parameter : parameters_of(*optimizer)) {
      if (seen.insert(identity_of(parameter)).second)
        found.emplace_back(text("(not in the module) {}", found.size()), parameter);
    }
  }
  return found;
}

NamedTensors all_parameters(const torch::nn::Module& module, const Optimization& optimization) {
  NamedTensors all = distinct_parameters(module);
  std::ranges::move(unregistered_parameters(module, optimization), std::back_inserter(all));
  return all;
}

std::vector<std::string> names_in_optimizers(const torch::nn::Module& module, const Optimization& optimization) {
  std::unordered_map<const void*, std::string> names;
  for (auto& [name, parameter] : all_parameters(module, optimization)) names[identity_of(parameter)] = std::move(name);
  std::vector<std::string> in_order;
  for (const auto& optimizer : optimization.optimizers()) {
    for (const at::Tensor& parameter : parameters_of(*optimizer)) in_order.push_back(names.at(identity_of(parameter)));
  }
  return in_order;
}

State gradients_of(const NamedTensors& parameters) {
  State::Dict gradients;
  for (const auto& [name, parameter] : parameters) {
    if (parameter.grad().defined()) gradients.emplace_back(name, parameter.grad());
  }
  return gradients;
}

void restore_gradients(const NamedTensors& parameters, const State& gradients) {
  const std::unordered_map<std::string, at::Tensor> by_name(parameters.begin(), parameters.end());
  for (const auto& [key, saved] : gradients.entries()) {
    const auto found = by_name.find(key_text(key));
    if (found == by_name.end() || found->second.sizes() != saved.as<at::Tensor>().sizes()) continue;
    const at::Tensor& parameter = found->second;
    parameter.mutable_grad() =
        saved.as<at::Tensor>().to(parameter.device(), parameter.scalar_type(), false, /*copy=*/true);
  }
}

void share_equal_gradients(State& gradients, const State& other) {
  std::unordered_map<std::string, at::Tensor> by_name;
  for (const auto& [key, gradient] : other.entries()) by_name[key_text(key)] = gradient.as<at::Tensor>();
  for (auto& [key, gradient] : *gradients.get_if<State::Dict>()) {
    const at::Tensor& twin = by_name[key_text(key)];
    if (twin.defined() && have_same_bits(twin, gradient.as<at::Tensor>())) gradient = twin;
  }
}

}  // namespace fulgur::detail
