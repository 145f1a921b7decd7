#include "support/loaded.h"
#include "support/ranks.h"

namespace fulgur::test {
namespace {

TEST(RankModels, LoadedOnesTrainShardedAsWithDdp) {
  const Group group = Trainer(on_ranks(2)).group();
  for (const char* file : model_files) {
    const auto replicated = fit_loaded(file, on_ranks(2));
    expect_same_on_all(group, replicated.front());
    // In 32 bits, Adam would blow up the rounding in a gradient that is zero.
    const auto whole = fit_loaded(file, on_ranks(2, {.precision = Precision::True64}));
    const auto sharded = fit_loaded(file, on_ranks(2, {.precision = Precision::True64, .strategy = Strategy::Fsdp}));
    ASSERT_EQ(sharded.size(), whole.size());
    for (std::size_t i = 0; i < whole.size(); ++i) EXPECT_THAT(sharded[i], near(whole[i])) << file;
    EXPECT_NE(fit_loaded(file, on_ranks(2, {.sync_batchnorm = true})), replicated) << file;
  }
}

}  // namespace
}  // namespace fulgur::test
