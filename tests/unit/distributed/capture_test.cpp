#include "support/captured.h"
#include "support/ranks.h"

namespace fulgur::test {
namespace {

TEST(CapturedRanks, KeepTheirBits) {
  expect_replayed(on_ranks(2));
  expect_replayed(on_ranks(2, {.accumulate_grad_batches = 4, .precision = Precision::Mixed16}));
  expect_replayed(on_ranks(2, {.virtual_ranks = 4}));
}

TEST(CapturedRanks, DecideEachForItself) {
  const CapturedRun run = expect_same_bits(on_ranks(2), [](Replayed& model, Trainer& trainer) {
    if (trainer.is_global_zero()) return;
    model.change = [](const torch::Tensor& loss, auto&&...) { return loss * loss.item(); };
  });
  EXPECT_THAT(Trainer(on_ranks(2)).group().all_gather(run.calls), ElementsAre(::testing::Lt(50), 100));
}

TEST(CapturedRanks, RunAStepWithCollectivesAsUsual) {
  EXPECT_EQ(expect_same_bits(on_ranks(2, {.sync_batchnorm = true})).calls, 100);
}

}  // namespace
}  // namespace fulgur::test
