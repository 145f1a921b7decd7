#include <fulgur/optim/grouped.h>

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include <torch/nn/module.h>

#include "base/messages.h"
#include "base/name_pattern.h"
#include "libtorch/models/layers.h"
#include "libtorch/tensors.h"
#include "optim/access.h"

namespace fulgur::detail {
namespace {

using optim::GroupingOptions;
using optim::ParamGroupOptions;
using Names = std::vector<std::string>;

/// A tied one has several names.
struct NamedParameter {
  at::Tensor tensor;
  Names names;
};

std::vector<NamedParameter> named_parameters_of(const torch::nn::Module& module) {
  std::vector<NamedParameter> all;
  std::unordered_map<const void*, std::size_t> places;
  for (const auto& parameter : module.named_parameters()) {
    const auto [place, is_new] = places.try_emplace(identity_of(*parameter), all.size());
    if (is_new) all.push_back({*parameter, {}});
    all[place->second].names.push_back(parameter.key());
  }
  return all;
}

bool picks_any(const Names& patterns, const Names& names) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return std::ranges::any_of(names, [&](const std::string& name) { return picked_by(pattern, name).has_value(); });
  });
}

void check_patterns(std::string_view option, const Names& patterns, const Names& names) {
  for (const std::string& pattern : patterns) {
    check_ranges(text("optimizer: {}", option), pattern);
    if (!picks_any({pattern}, names))
      fail("optimizer: {} has {:?}, and no parameter has such a name.{}", option, pattern,
           better_pattern(pattern, names));
  }
}

void check_grouping(const GroupingOptions& grouping, const torch::nn::Module& module) {
  Names names = module.named_parameters().keys();
  for (const ParamGroupOptions& entry : grouping.param_groups) {
    require(!entry.params.empty() && (entry.lr || entry.weight_decay),
            "optimizer: an entry of param_groups lacks {}. Give each patterns in params, and an lr or a weight_decay.",
            entry.params.empty() ? "params" : "both lr and weight_decay");
    require_at_least("optimizer", "an lr in param_groups", entry.lr.value_or(0), 0);
    require_at_least("optimizer", "a weight_decay in param_groups", entry.weight_decay.value_or(0), 0);
    check_patterns("param_groups", entry.params, names);
  }
  std::ranges::copy_if(module.named_buffers().keys(), std::back_inserter(names), is_running_statistic);
  check_patterns("freeze", grouping.freeze, names);
  check_patterns("unfreeze", grouping.unfreeze, names);
}

/// Nothing if no pattern says.
std::optional<bool> learns(const GroupingOptions& grouping, const Names& names) {
  if (picks_any(grouping.unfreeze, names)) return true;
  return picks_any(grouping.freeze, names) ? std::optional(false) : std::nullopt;
}

void freeze_and_unfreeze(torch::nn::Module& module, const GroupingOptions& grouping) {
  for (const auto& [tensor, names] : named_parameters_of(module)) {
    if (const auto wanted = learns(grouping, names); wanted && (tensor.is_floating_point() || tensor.is_complex()))
      tensor.set_requires_grad(*wanted);
  }
  for (const auto& layer : module.named_modules("", /*include_self=*/false)) {
    if (!(*layer)->named_buffers(/*recurse=*/false).contains("running_mean")) continue;
    if (const auto wanted = learns(grouping, {layer.key() + ".running_mean"})) (*layer)->train(*wanted);
  }
}

/// The entries of `param_groups` that have the last word on a parameter. Groups go by these rather than by their
/// values, so that a resumed run with other rates has the same groups.
struct DecidingEntries {
  std::optional<std::size_t> lr;
  std::optional<std::size_t> weight_decay;

  auto operator<=>(const DecidingEntries&) const = default;
};

DecidingEntries entries_for(const Names& names, const std::vector<ParamGroupOptions>& entries) {
  DecidingEntries deciding;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (!picks_any(entries[i].params, names)) continue;
    if (entries[i].lr) deciding.lr = i;
    if (entries[i].weight_decay) deciding.weight_decay = i;
  }
  return deciding;
}

std::string name_of_group(const DecidingEntries& deciding, const std::vector<ParamGroupOptions>& entries) {
  Names parts;
  for (const std::optional<std::size_t>& index : std::set{deciding.lr, deciding.weight_decay}) {
    if (index) parts.push_back(entries[*index].name.empty() ? entries[*index].params.front() : entries[*index].name);
  }
  return parts.empty() ? "default" : join(parts, "+");
}

}  // namespace

std::shared_ptr<optim::Optimizer> grouped(torch::nn::Module& module, const MakeOptimizer& make,
                                          const GroupingOptions& grouping) {
  const std::vector<ParamGroupOptions>& entries = grouping.param_groups;
  if (entries.empty() && grouping.freeze.empty() && grouping.unfreeze.empty()) return make(module.parameters());
  check_grouping(grouping, module);
  freeze_and_unfreeze(module, grouping);
  std::map<DecidingEntries, std::vector<at::Tensor>> groups;
  for (const auto& [tensor, names] : named_parameters_of(module)) {
    if (tensor.requires_grad()) groups[entries_for(names, entries)].push_back(tensor);
  }
  require(!groups.empty(),
          "optimizer: all parameters are frozen, so there is nothing to train. Freeze fewer, or name the exceptions in "
          "unfreeze. A tied parameter is frozen by any of its names.");

  const std::shared_ptr<optim::Optimizer> optimizer = make(groups.begin()->second);
  const double lr = optimizer->lr(0);
  const std::optional<double> weight_decay = optimizer->weight_decay(0);
  const std::size_t own_groups = optimizer->param_groups().size();
  require(entries.empty() || own_groups == 1, "optimizer: {} makes its own groups. Leave param_groups out.",
          optimizer->name());
  for (std::size_t index = 0; const auto& [deciding, params] : groups) {
    if (index > 0) optimizer->add_param_group_with_lr(params, lr);
    if (!entries.empty()) OptimizerAccess::group(*optimizer, index).name = name_of_group(deciding, entries);
    if (deciding.lr) optimizer->set_lr(index, *entries[*deciding.lr].lr);
    const auto wanted = deciding.weight_decay ? entries[*deciding.weight_decay].weight_decay : weight_decay;
    require(wanted == optimizer->weight_decay(index) || OptimizerAccess::set_weight_decay(*optimizer, index, *wanted),
            "optimizer: {} has no weight_decay that could be set. Remove it from param_groups.", optimizer->name());
    ++index;
  }
  return optimizer;
}

}  // namespace fulgur::detail
