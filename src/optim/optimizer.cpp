#include <fulgur/optim/optimizer.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include <ATen/ATen.h>

#include "base/messages.h"
#include "base/scope.h"
#include "libtorch/tensors.h"
#include "optim/access.h"
#include "state/deferred.h"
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
    // This lays it out over the ranks as its parameter is.
    if (follows_param && detail::Deferred::of(param) && !detail::Deferred::of(tensor)) {
      state[name] = at::empty_like(param).copy_(tensor);
      continue;
    }
    state[name] =
        tensor.to(param.device(), follows_param ? param.scalar_type() : tensor.scalar_type(), false, /*copy=*/true);
  }
  return state;
}

}  // namespace

void Optimizer::step(const Closure& closure) {
  const detail::ScopedValue only_this_step(skip_, {});
  minimize([&] {
    at::Tensor loss;
    if (closure) {
      const c10::AutoGradMode with_grad(true);
      loss = closure();
    }
    if (observer_ != nullptr && searches_line() && loss.defined()) loss = observer_->common_loss(loss);
    if (observer_) observer_->gradients_ready(*this);
    return loss;
  });
  if (observer_) observer_->stepped();
}

void Optimizer::zero_grad() {
  for (const ParamGroup& group : groups_) {
    for (const at::Tensor& param : group.params) param.mutable_grad().reset();
  }
}

std::string Optimizer::name() const { return detail::short_type_name(typeid(*this)); }

void Optimizer::add_group(std::vector<at::Tensor> params, std::string name) {
  std::unordered_set<const void*> seen;
  std::erase_if(params, [&](const at::Tensor& param) {
    return !param.defined() || !seen.insert(detail::identity_of(param)).second;
  });
  detail::require(!params.empty() || !groups_.empty(),
                  "{}: there are no parameters to optimize. Register the layers with register_module.", this->name());
  detail::require(std::ranges::all_of(params, &at::Tensor::is_leaf),
                  "{}: one of the tensors is the result of a computation. Pass the parameters themselves.",
                  this->name());
  for (const ParamGroup& group : groups_) {
    const auto is_repeated = [&](const at::Tensor& param) { return seen.contains(detail::identity_of(param)); };
    detail::require(std::ranges::none_of(group.params, is_repeated),
                    "{}: a parameter is in two groups. Leave it out of one.", this->name());
    detail::require(name.empty() || name != group.name, "{}: two groups are named {:?}. Rename one.", this->name(),
                    name);
  }
  groups_.push_back({.name = std::move(name), .params = std::move(params)});
}

// PyTorch's layout is {"state": {index: {name: tensor}}, "param_groups": [{"params": [index]}]}.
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
  detail::check_saved_groups(*this, state);
  std::unordered_map<std::int64_t, const State*> by_index;
  for (const auto& [index, entry] : state.at("state").entries()) by_index[index.as<std::int64_t>()] = &entry;

  Unpacked unpacked;
  for (std::size_t group = 0; group < groups_.size(); ++group) {
    State saved = saved_groups[group];
    const std::vector<at::Tensor>& params = groups_[group].params;
    const auto indices = saved.at("params").as<std::vector<std::int64_t>>();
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

namespace fulgur::detail {

void check_saved_groups(const optim::Optimizer& optimizer, const State& state, bool may_gain_groups) {
  const std::vector<optim::ParamGroup>& groups = optimizer.param_groups();
  const State::List& saved = state.at("param_groups").items();
  require(may_gain_groups ? saved.size() >= groups.size() : saved.size() == groups.size(),
          "{}: the saved state has {} parameter groups, and this optimizer {}. Create it with the same groups.",
          optimizer.name(), saved.size(), groups.size());
  for (std::size_t group = 0; group < groups.size(); ++group) {
    const std::size_t count = saved[group].at("params").items().size();
    require(count == groups[group].params.size(),
            "{}: group {} has {} parameters in the saved state, and {} here. Give it the same parameters.",
            optimizer.name(), group, count, groups[group].params.size());
    // Python's Adam and AdamW differ in nothing else.
    const State* decoupled = saved[group].find("decoupled_weight_decay");
    if (decoupled == nullptr || !optimizer.name().starts_with("Adam") ||
        saved[group].at("weight_decay").as<double>() == 0)
      continue;
    const std::string_view saved_name = decoupled->as<bool>() ? "AdamW" : "Adam";
    require(optimizer.name() == saved_name,
            "{0}: the saved state has the weight decay of {1} (decoupled_weight_decay). Use {1}.", optimizer.name(),
            saved_name);
  }
}

std::weak_ptr<optim::Optimizer> OptimizerAccess::weak_pointer(optim::Optimizer& optimizer) {
  std::shared_ptr<optim::Optimizer>& self = optimizer.self_.pointer;
  if (!self) self.reset(&optimizer, [](optim::Optimizer* /*not_owned*/) {});
  return self;
}

void OptimizerAccess::skip_if(optim::Optimizer& optimizer, const DeviceScalar& condition) {
  if (condition.on_device().defined() && optimizer.skips_on_device()) {
    optimizer.skip_ = condition.on_device().ne(0).to(at::kFloat);
  } else if (condition.read() != 0) {
    optimizer.zero_grad();  // Which leaves it nothing to do.
  }
}

}  // namespace fulgur::detail
