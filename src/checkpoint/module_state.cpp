#include "checkpoint/module_state.h"

#include <torch/nn/module.h>

namespace fulgur::detail {
namespace {

using Flags = std::map<std::string, bool>;

Flags changed(Flags now, const Flags& first) {
  std::erase_if(now,
                [&](const auto& flag) { return first.contains(flag.first) && first.at(flag.first) == flag.second; });
  return now;
}

}  // namespace

ModuleFlags::ModuleFlags(torch::nn::Module& module)
    : module_(module), first_modes_(modes()), first_needs_gradient_(needs_gradient()) {}

State ModuleFlags::changes() const {
  return State::Dict{{"training", State::of(changed(modes(), first_modes_))},
                     {"requires_grad", State::of(changed(needs_gradient(), first_needs_gradient_))}};
}

void ModuleFlags::check(const State& changes) {
  for (const char* key : {"training", "requires_grad"}) changes.at(key).as<Flags>();
}

void ModuleFlags::apply(const State& changes) {
  auto wanted = changes.at("training").as<Flags>();
  if (!wanted.empty()) {
    // train() sets a whole subtree, so every module is set, parents first.
    wanted.merge(modes());
    module_.train(wanted.at(""));
    for (const auto& module : module_.named_modules("", false)) module.value()->train(wanted.at(module.key()));
  }
  const auto parameters = module_.named_parameters();
  for (const auto& [name, needed] : changes.at("requires_grad").as<Flags>()) {
    if (const at::Tensor* parameter = parameters.find(name)) parameter->set_requires_grad(needed);
  }
}

Flags ModuleFlags::modes() const {
  Flags flags{{"", module_.is_training()}};
  for (const auto& module : module_.named_modules("", false)) flags[module.key()] = module.value()->is_training();
  return flags;
}

Flags ModuleFlags::needs_gradient() const {
  Flags flags;
  for (const auto& parameter : module_.named_parameters()) flags[parameter.key()] = parameter->requires_grad();
  return flags;
}

}  // namespace fulgur::detail
