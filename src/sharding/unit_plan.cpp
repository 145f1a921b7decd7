#include "sharding/unit_plan.h"

#include <algorithm>
#include <set>

#include <torch/nn/modules/container/moduledict.h>
#include <torch/nn/modules/container/modulelist.h>
#include <torch/nn/modules/container/sequential.h>

#include "base/messages.h"
#include "base/name_pattern.h"
#include "device/kinds.h"
#include "state/deferred.h"

namespace fulgur::detail {
namespace {

namespace nn = torch::nn;

/// Those of a loaded model are told by their children, whose names are numbers.
bool has_container(const nn::Module& module) {
  return module.as<nn::Sequential>() != nullptr || module.as<nn::ModuleList>() != nullptr ||
         module.as<nn::ModuleDict>() != nullptr || module.named_children().contains("0") ||
         std::ranges::any_of(module.children(), [](const auto& child) { return has_container(*child); });
}

class UnitPlanner {
 public:
  explicit UnitPlanner(const std::vector<std::string>& patterns)
      : patterns_(patterns), unmatched_(patterns.begin(), patterns.end()) {}

  /// The module's own parameters go into the unit `owner`, unless it begins one.
  void visit(const nn::Module& module, const std::string& name, const std::string& owner, bool parent_has_container) {
    const bool is_chosen = patterns_.empty() ? parent_has_container : is_named(name);
    const std::string& unit = is_chosen ? name : owner;
    const std::string prefix = name.empty() ? "" : name + '.';
    for (const auto& parameter : module.named_parameters(/*recurse=*/false))
      add(unit, prefix + parameter.key(), *parameter);
    const bool goes_deeper = name.empty() || has_container(module);
    for (const auto& child : module.named_children()) visit(**child, prefix + child.key(), unit, goes_deeper);
  }

  std::vector<PlannedUnit> finish() {
    if (!unmatched_.empty())
      fail(R"(Trainer: sharding_units has {:?}, and no module has such a name. Write names as in "blocks.*".)",
           *unmatched_.begin());
    return std::move(units_);
  }

 private:
  bool is_named(const std::string& name) {
    const auto fits = [&](const std::string& pattern) { return picked_by(pattern, name) == name; };
    std::erase_if(unmatched_, fits);
    return std::ranges::any_of(patterns_, fits);
  }

  void add(const std::string& unit, std::string name, const at::Tensor& parameter) {
    if (Deferred::of<ShardedStorage>(parameter) == nullptr || !seen_.insert(Deferred::of(parameter)).second) return;
    auto found = std::ranges::find_if(units_, [&](const PlannedUnit& one) {
      return one.name == unit && are_of_one_kind(one.parameters.front().second, parameter);
    });
    if (found == units_.end()) found = units_.insert(found, {unit, {}});
    found->parameters.emplace_back(std::move(name), parameter);
  }

  const std::vector<std::string>& patterns_;
  std::set<std::string> unmatched_;
  std::set<const void*> seen_;
  std::vector<PlannedUnit> units_;
};

}  // namespace

std::vector<PlannedUnit> plan_units(const nn::Module& module, const std::vector<std::string>& patterns) {
  for (const std::string& pattern : patterns) check_ranges("Trainer: sharding_units", pattern);
  UnitPlanner planner(patterns);
  planner.visit(module, "", "", /*parent_has_container=*/false);
  return planner.finish();
}

}  // namespace fulgur::detail
