#include "support/models.h"

namespace fulgur::test {
namespace {

class RunLength : public testing::Test {
 protected:
  /// The rate of each optimizer step, in epochs of five batches. It goes on from the test's earlier runs if it
  /// `resumes`.
  std::vector<double> rates(const Shared<optim::Scheduler>& scheduler, const TrainerOptions& limits,
                            const std::optional<RestoreOptions>& resumes = {}) {
    Probe model;
    model.optimization = [&] { return Optimization(optim::SGD(model.parameters(), {.lr = 1e-3}), scheduler); };
    TrainerOptions options = quiet(limits);
    options.default_root_dir = scratch.path();
    options.enable_checkpointing = resumes.has_value();
    Trainer trainer(options);
    std::vector<double> seen;
    trainer.add<LambdaCallback>({.on_before_optimizer_step = [&](Context& context, const Event&) {
      seen.push_back(context.optimizer().lr(0) * 1e3);
    }});
    trainer.fit(model, numbers_loader(5),
                {.ckpt_path = resumes ? "last" : "", .restore = resumes.value_or(RestoreOptions())});
    return seen;
  }

  static auto near(const std::vector<double>& expected) { return testing::Pointwise(DoubleNear(1e-9), expected); }

  Scratch scratch;
};

TEST_F(RunLength, CountsOptimizerSteps) {
  const auto expected = near({0, 0.5, 1, 0.75, 0.5, 0.25});
  const auto warmup = [] { return optim::WarmupDecayLR({.warmup_steps = 0.2}); };
  EXPECT_THAT(rates(warmup(), {.accumulate_grad_batches = 2, .max_epochs = 2}), expected);
  EXPECT_THAT(rates(warmup(), {.max_epochs = 9, .max_steps = 6}), expected);
  EXPECT_THAT(rates(warmup(), {.max_epochs = 2, .virtual_ranks = 2}), expected);
  EXPECT_THAT(rates(optim::WarmupDecayLR({.end_factor = 0.5, .total_steps = 2, .warmup_steps = 0}), {.max_steps = 4}),
              near({1, 0.75, 0.5, 0.5}));
}

TEST_F(RunLength, IsThatOfOtherSchedulersToo) {
  EXPECT_THAT(rates(optim::OneCycleLR(), {.max_epochs = 2}),
              near(rates(optim::OneCycleLR({.max_lr = 1e-3, .total_steps = 10}), {.max_epochs = 2})));
  for (const TrainerOptions& limits : {TrainerOptions{.max_epochs = 3}, {.max_steps = 11}, {.max_steps = 15}})
    EXPECT_THAT(rates(optim::CosineAnnealingLR(), limits), near(rates(optim::CosineAnnealingLR({.T_max = 3}), limits)));
  const auto sequence = [](std::int64_t length) {
    return optim::SequentialLR(
        {.milestones = {1}, .schedulers = {optim::LinearLR(), optim::CosineAnnealingLR({.T_max = length})}});
  };
  EXPECT_THAT(rates(sequence(0), {.max_epochs = 4}), near(rates(sequence(3), {.max_epochs = 4})));
}

TEST_F(RunLength, FollowsTheLimitsOfAResumedRun) {
  const auto falling = [] { return optim::WarmupDecayLR({.warmup_steps = 0}); };
  EXPECT_THAT(rates(falling(), {.max_steps = 2}, RestoreOptions()), near({1, 0.5}));
  EXPECT_THAT(rates(falling(), {.max_steps = 4}, RestoreOptions()), near({0.5, 0.25}));
  EXPECT_THAT(rates(falling(), {.max_steps = 6}, RestoreOptions{.schedulers = false}), near({1, 0.5}));
}

TEST_F(RunLength, MustBeKnown) {
  EXPECT_ERROR("Set total_steps, or the Trainer's max_steps", rates(optim::WarmupDecayLR(), {.max_epochs = -1}));
  EXPECT_ERROR("Set T_max, or the Trainer's max_epochs", rates(optim::CosineAnnealingLR(), {.max_epochs = -1}));
  EXPECT_ERROR("warmup_steps is 1.5", optim::WarmupDecayLR({.warmup_steps = 1.5}));
}

}  // namespace
}  // namespace fulgur::test
