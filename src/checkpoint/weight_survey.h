#pragma once

#include <cstdint>
#include <set>
#include <string>

#include <fulgur/distributed/group.h>
#include <fulgur/state/state.h>

namespace fulgur::detail {

/// What one pass over a `state_dict` tells.
struct WeightSurvey {
  /// Differs for other values. The same values give the same one only on the same hardware.
  std::uint32_t digest = 0;
  /// The keys that have NaN or infinity.
  std::set<std::string> nonfinite{};

  /// Collective. It is about rank 0's weights, or if they are sharded those of all ranks.
  static WeightSurvey of(const State& weights, const Group& group);
};

}  // namespace fulgur::detail
