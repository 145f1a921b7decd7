// How the ranks of a solver settle on a call before any of them begins it.
#pragma once

#include <set>
#include <string>

#include <fulgur/distributed/group.h>

namespace fulgur::detail {

/// What a rank brings to a collective call.
struct Offer {
  /// Empty unless it refuses the call.
  std::string refusal{};
  bool has_samples = false;
  bool is_finite = true;
  /// See `Network::widening_by`.
  double widening = 1;
  /// Words for something that has to be the same on all ranks that give any.
  std::string common{};
  /// The keys that it has logged, and that callbacks have yet to see.
  std::set<std::string> logged{};
};

/// Collective. What all ranks bring together. If one refuses, so do all.
Offer joint_offer(const Group& group, const Offer& own);

}  // namespace fulgur::detail
