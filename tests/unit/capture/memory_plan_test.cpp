#include "capture/memory_plan.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

namespace fulgur::detail {
namespace {

TEST(MemoryPlan, ReusesWhatIsNoLongerInUse) {
  const std::vector<Lifetime> chain{{100, 0, 1}, {100, 1, 2}, {100, 2, 3}, {100, 3, 4}};
  EXPECT_EQ(plan_memory(chain, 64, 1000).bytes, 256U);
}

TEST(MemoryPlan, NeverLetsTwoLivingBlocksOverlap) {
  EXPECT_TRUE(rc::check([](const std::vector<std::array<std::uint8_t, 3>>& numbers) {
    std::vector<Lifetime> blocks;
    blocks.reserve(numbers.size());
    for (const auto& [bytes, first, length] : numbers) blocks.push_back({bytes, first, std::size_t{first} + length});
    const auto [offsets, bytes] = plan_memory(blocks, 16, 2000);
    RC_ASSERT(bytes <= 2000U);
    for (std::size_t a = 0; a < blocks.size(); ++a) {
      if (!offsets[a]) continue;
      RC_ASSERT(*offsets[a] % 16 == 0U && *offsets[a] + blocks[a].bytes <= bytes);
      for (std::size_t b = 0; b < a; ++b) {
        if (!offsets[b] || blocks[a].last < blocks[b].first || blocks[b].last < blocks[a].first) continue;
        RC_ASSERT(*offsets[a] + blocks[a].bytes <= *offsets[b] || *offsets[b] + blocks[b].bytes <= *offsets[a]);
      }
    }
  }));
}

}  // namespace
}  // namespace fulgur::detail
