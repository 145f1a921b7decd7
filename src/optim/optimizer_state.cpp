// An optimizer's state in PyTorch's layout: {"state": {index: {name: tensor}}, "param_groups": [{"params": [index]}]}.

#include <unordered_map>

#include <ATen/ATen.h>

#include <fulgur/optim/optimizer.h>

#include "base/messages.h"
#include "state/tree.h"

namespace fulgur::optim {
namespace {

ParamState state_for(const at::Tensor& param, const State& saved) {
  ParamState state;
  for (const auto& [key, value] : saved.entries()) {
    if (value.is_null()) continue;
    const std::string name = detail::key_text(key);
    if (name == "step") {  // A plain number before PyTorch 1.12
      state[name] = at::scalar_tensor(value.as<double>(), at::kFloat);
      continue;
    }
    const auto tensor = value.as<at::Tensor>();
    const bool follows_param =
        tensor.is_floating_point() && param.is_floating_point() && tensor.sizes() == param.sizes();
    state[name] =
        tensor.to(param.device(), follows_param ? param.scalar_type() : tensor.scalar_type(), false, /*copy=*/true);
  }
  return state;
}

}  // namespace

State Optimizer::pack(const std::vector<Value>& options, const States& states) const {
  State::Dict by_index;
  State::List groups;
  std::int64_t index = 0;
  for (std::size_t group = 0; group < groups_.size(); ++group) {
    State& described = groups.emplace_back(options[group]);
    described.erase("fused");  // How to compute a step is for whoever resumes to say.
    for (const auto& [key, value] : groups_[group].scheduling) described[key] = value;
    if (!groups_[group].name.empty()) described["name"] = groups_[group].name;
    State::List indices;
    for (std::size_t i = 0; i < groups_[group].params.size(); ++i, ++index) {
      indices.emplace_back(index);
      if (states.empty() || states[group][i].empty()) continue;
      by_index.emplace_back(index, State::Dict(states[group][i].begin(), states[group][i].end()));
    }
    described["params"] = std::move(indices);
  }
  return State::Dict{{"state", std::move(by_index)}, {"param_groups", std::move(groups)}};
}

Optimizer::Unpacked Optimizer::unpack(const State& state) {
  const State::List& saved_groups = state.at("param_groups").items();
  if (saved_groups.size() != groups_.size()) {
    detail::fail("{}: the saved state has {} parameter groups, and this optimizer {}. Create it with the same groups.",
                 name(), saved_groups.size(), groups_.size());
  }
  std::unordered_map<std::int64_t, const State*> by_index;
  for (const auto& [index, entry] : state.at("state").entries()) by_index[index.as<std::int64_t>()] = &entry;

  Unpacked unpacked;
  for (std::size_t group = 0; group < groups_.size(); ++group) {
    State saved = saved_groups[group];
    const std::vector<at::Tensor>& params = groups_[group].params;
    const auto indices = saved.at("params").as<std::vector<std::int64_t>>();
    if (indices.size() != params.size()) {
      detail::fail("{}: group {} has {} parameters in the saved state, and {} here. Give it the same parameters.",
                   name(), group, indices.size(), params.size());
    }
    std::vector<ParamState>& states = unpacked.states.emplace_back(params.size());
    for (std::size_t i = 0; i < params.size(); ++i) {
      if (const auto found = by_index.find(indices[i]); found != by_index.end())
        states[i] = state_for(params[i], *found->second);
    }
    if (const State* initial_lr = saved.find("initial_lr"))
      groups_[group].scheduling["initial_lr"] = initial_lr->as<double>();
    saved.erase("fused");
    unpacked.options.push_back(saved.as<Value>());
  }
  return unpacked;
}

}  // namespace fulgur::optim
