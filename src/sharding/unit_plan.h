#pragma once

#include "distributed/replica.h"

namespace fulgur::detail {

/// Sharded parameters of one type that are gathered together.
struct PlannedUnit {
  std::string name;
  NamedTensors parameters;
};

/// In the order of the module tree. Each module whose name matches one of the `patterns` is a unit, where `*` stands
/// for one part of a name, and the remaining parameters are another. Without patterns, the units are the largest
/// modules that have no `Sequential`, `ModuleList` or `ModuleDict` in them. Throws if a pattern matches nothing.
std::vector<PlannedUnit> plan_units(const torch::nn::Module& module, const std::vector<std::string>& patterns);

}  // namespace fulgur::detail
