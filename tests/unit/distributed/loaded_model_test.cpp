#include "support/loaded.h"
#include "support/ranks.h"

namespace fulgur::test {
namespace {

TEST(RankModels, LoadedOnesShardToTheBitsOfDdp) {
  const Group group = Trainer(on_ranks(2)).group();
  for (const char* file : model_files) {
    const auto replicated = fit_loaded(file, on_ranks(2));
    expect_same_on_all(group, replicated.front());
    EXPECT_EQ(fit_loaded(file, on_ranks(2, {.strategy = Strategy::Fsdp})), replicated) << file;
    EXPECT_NE(fit_loaded(file, on_ranks(2, {.sync_batchnorm = true})), replicated) << file;
  }
}

}  // namespace
}  // namespace fulgur::test
