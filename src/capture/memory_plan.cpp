#include "capture/memory_plan.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace fulgur::detail {

// Each block in turn takes the lowest gap that it fits in, which keeps the memory in use small and warm.
MemoryPlan plan_memory(std::span<const Lifetime> blocks, std::size_t alignment, std::size_t most_bytes) {
  MemoryPlan plan{.offsets = std::vector<std::optional<std::size_t>>(blocks.size())};
  std::vector<std::size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t index) { return blocks[index].first; });
  std::map<std::size_t, Lifetime> by_offset;
  for (const std::size_t index : order) {
    Lifetime block = blocks[index];
    block.bytes = std::max<std::size_t>((block.bytes + alignment - 1) / alignment, 1) * alignment;
    std::erase_if(by_offset, [&](const auto& placed) { return placed.second.last < block.first; });
    std::size_t offset = 0;
    for (const auto& [start, other] : by_offset) {
      if (start >= offset + block.bytes) break;
      offset = start + other.bytes;
    }
    if (offset + block.bytes > most_bytes) continue;
    by_offset.emplace(offset, block);
    plan.offsets[index] = offset;
    plan.bytes = std::max(plan.bytes, offset + block.bytes);
  }
  return plan;
}

}  // namespace fulgur::detail
