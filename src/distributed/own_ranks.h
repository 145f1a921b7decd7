#pragma once

#include <cstdint>
#include <optional>

namespace fulgur::detail {

/// The ranks whose work this process does: its own, or several virtual ones. An index counts them from 0.
struct OwnRanks {
  std::int64_t first = 0;
  std::int64_t count = 1;
  /// Those of all processes.
  std::int64_t total = 1;
  /// The index of the one that the running code works for. If there is none, what it logs counts for rank 0 alone.
  std::optional<std::int64_t> current = 0;

  std::int64_t rank_at(std::int64_t index) const { return first + index; }
};

}  // namespace fulgur::detail
