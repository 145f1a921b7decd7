#include "checkpoint/module_state.h"

#include <torch/nn/module.h>

#include "state/layer_modes.h"

namespace fulgur::detail {
namespace {

using Flags = std::map<std::string, bool>;

Flags changed(Flags now, const Flags& first) {
  std::erase_if(now,
                [&](const auto& flag) { return first.contains(flag.first) && first.at(flag.first) == flag.second; });
  return now;
}

/// In the order of `modes_of`.
std::vector<std::string> names_of_layers(const torch::nn::Module& module) {
  std::vector<std::string> names = module.named_modules("", /*include_self=*/false).keys();
  names.insert(names.begin(), "");
  return names;
}

Flags modes_by_name(torch::nn::Module& module) {
  Flags flags;
  const LayerModes modes = modes_of(module);
  for (auto mode = modes.begin(); const std::string& name : names_of_layers(module)) flags[name] = mode++->second;
  return flags;
}

Flags needs_gradient(const torch::nn::Module& module) {
  Flags flags;
  for (const auto& parameter : module.named_parameters()) flags[parameter.key()] = parameter->requires_grad();
  return flags;
}

}  // namespace

ModuleFlags::ModuleFlags(torch::nn::Module& module)
    : module_(module), first_modes_(modes_by_name(module)), first_needs_gradient_(needs_gradient(module)) {}

State ModuleFlags::changes() const {
  return State::Dict{{"training", State::of(changed(modes_by_name(module_), first_modes_))},
                     {"requires_grad", State::of(changed(needs_gradient(module_), first_needs_gradient_))}};
}

void ModuleFlags::check(const State& changes) {
  for (const char* key : {"training", "requires_grad"}) changes.at(key).as<Flags>();
}

void ModuleFlags::apply(const State& changes) {
  const auto wanted = changes.at("training").as<Flags>();
  LayerModes modes = modes_of(module_);
  for (auto mode = modes.begin(); const std::string& name : names_of_layers(module_)) {
    if (wanted.contains(name)) mode->second = wanted.at(name);
    ++mode;
  }
  if (!wanted.empty()) set_modes(modes);
  const auto parameters = module_.named_parameters();
  for (const auto& [name, needed] : changes.at("requires_grad").as<Flags>()) {
    if (const at::Tensor* parameter = parameters.find(name)) parameter->set_requires_grad(needed);
  }
}

}  // namespace fulgur::detail
