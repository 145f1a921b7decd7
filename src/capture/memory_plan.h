#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

namespace fulgur::detail {

/// A block of memory that is in use from one moment to another, both included.
struct Lifetime {
  std::size_t bytes;
  std::size_t first;
  std::size_t last;
};

/// Places in one piece of memory, such that blocks share a byte only if they aren't in use at the same time.
struct MemoryPlan {
  /// By block; unset for those that don't fit.
  std::vector<std::optional<std::size_t>> offsets;
  std::size_t bytes = 0;
};

MemoryPlan plan_memory(std::span<const Lifetime> blocks, std::size_t alignment, std::size_t most_bytes);

}  // namespace fulgur::detail
