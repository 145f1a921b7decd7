// The features that reach into LibTorch, as tests that a Python program runs in its own process.
#include "support/blocks.h"
#include "support/ranks.h"

namespace fulgur::test {
namespace {

std::vector<double> trained_blocks(int ranks, TrainerOptions options, bool recomputes) {
  options.deterministic = Deterministic::Warn;
  options.max_epochs = 2;
  Trainer trainer(on_ranks(ranks, options));
  Blocks model;
  model.recomputes = recomputes;
  trainer.fit(model, Blocks::loader(12));
  return all_values(state_dict(model));
}

TEST(Guest, Captures) { expect_replayed({}); }

TEST(Guest, Recomputes) {
  EXPECT_EQ(trained_blocks(1, {}, /*recomputes=*/true), trained_blocks(1, {}, /*recomputes=*/false));
  int runs = 0;
  const auto force = [&](const torch::Tensor& x) {
    ++runs;
    return torch::autograd::grad({x.sin()}, {x}, {}, true, /*create_graph=*/true)[0];
  };
  const torch::Tensor x = torch::ones({}).requires_grad_();
  recompute(torch::nn::Module(), force, x).backward();
  EXPECT_EQ(runs, 2);
  EXPECT_NEAR(x.grad().item<double>(), -std::sin(1.0), 1e-6);
}

TEST(Guest, Shards) {
  const TrainerOptions options{.precision = Precision::True64, .sync_batchnorm = true};
  TrainerOptions sharded = options;
  sharded.strategy = Strategy::Fsdp;
  EXPECT_THAT(trained_blocks(2, sharded, /*recomputes=*/true), near(trained_blocks(2, options, /*recomputes=*/false)));
}

}  // namespace
}  // namespace fulgur::test

/// Whether there is a test of that name, and it has passed.
extern "C" bool passes(const char* name) {
  testing::InitGoogleTest();
  GTEST_FLAG_SET(filter, name);
  return RUN_ALL_TESTS() == 0 && testing::UnitTest::GetInstance()->successful_test_count() == 1;
}
