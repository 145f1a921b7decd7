// Callbacks and Trainers that are used twice, and options that meet.
#include <thread>

#include "support/backbone.h"
#include "support/counting.h"

namespace fulgur::test {
namespace {

using Combinations = InFolder;

TEST_F(Combinations, CallbacksStartCleanInANewTrainer) {
  const auto stopper =
      std::make_shared<EarlyStopping>(EarlyStoppingOptions{.mode = Mode::Max, .monitor = "val", .patience = 2});
  const auto saver = std::make_shared<ModelCheckpoint>(
      ModelCheckpointOptions{.dirpath = root / "c", .mode = Mode::Max, .monitor = "val"});
  const auto timer = std::make_shared<Timer>();
  for (const std::int64_t epochs : {6, 4}) {
    Counting model;
    Trainer trainer(storing({.max_epochs = epochs}));
    trainer.add(stopper);
    trainer.add(saver);
    trainer.add(timer);
    trainer.add<LambdaCallback>({.on_fit_start = [&](auto&&...) { EXPECT_EQ(timer->time_elapsed(), 0); }});
    trainer.fit(model, numbers_loader(1), numbers_loader(1));
    EXPECT_EQ(trainer.current_epoch(), epochs);
    EXPECT_EQ(saver->best_model_score(), epochs);
  }
  EXPECT_THAT(names_in("c"), ElementsAre("epoch=3-step=4.ckpt", "epoch=5-step=6.ckpt"));
}

TEST_F(Combinations, NoCallChangesTheOptions) {
  Counting model;
  Trainer trainer(quiet());
  trainer.start(model).finish();
  EXPECT_EQ(trainer.options().max_epochs, std::nullopt);
  EXPECT_THAT(stderr_of([&] { trainer.fit(model, numbers_loader(1)); }), HasSubstr("max_epochs is not set"));
  EXPECT_EQ(trainer.current_epoch(), 1000);
  EXPECT_EQ(trainer.options().max_epochs, std::nullopt);
}

TEST_F(Combinations, LbfgsWithAccumulationIsRefusedBeforeTheFirstBatch) {
  for (const bool is_planned : {false, true}) {
    Counting model;
    model.optimization = [&] { return optim::Adapter(std::make_shared<torch::optim::LBFGS>(model.parameters())); };
    Trainer trainer(quiet({.accumulate_grad_batches = is_planned ? 1 : 2, .max_epochs = 5}));
    if (is_planned) trainer.add<GradientAccumulationScheduler>({.scheduling = {{3, 2}}});
    EXPECT_ERROR("doesn't work with accumulate_grad_batches", trainer.fit(model, numbers_loader(4)));
    EXPECT_EQ(trainer.global_step(), 0);
  }
}

TEST_F(Combinations, UpdateBnIsRefusedAtTheStartIfItCouldNotEnd) {
  Backboned model;
  Trainer trainer(quiet({.max_steps = 3}));
  trainer.add<WeightAveraging>({.update_bn = true});
  EXPECT_ERROR("may be endless", trainer.fit(model, DataLoader(Counter(-1), {.batch_size = 2})));
  EXPECT_ERROR("given to step()", trainer.start(model).finish());
  EXPECT_EQ(trainer.global_step(), 0);

  Trainer limited(quiet({.max_epochs = 1, .max_steps = 3}));
  limited.add<WeightAveraging>({.update_bn = true});
  limited.fit(model, DataLoader(Counter(-1), {.batch_size = 2}));
  EXPECT_EQ(model.norm->num_batches_tracked.item<int>(), 3);
}

TEST_F(Combinations, TheEstimateFollowsAPlanOfAccumulation) {
  Counting model;
  std::optional<std::int64_t> estimate;
  model.optimization = [&] {
    estimate = model.context().estimated_stepping_batches();
    return optim::SGD({model.w});
  };
  Trainer trainer(quiet({.max_epochs = 5}));
  trainer.add<GradientAccumulationScheduler>({.scheduling = {{1, 4}, {3, 2}, {9, 7}}});
  trainer.fit(model, numbers_loader(7));
  EXPECT_EQ(trainer.global_step(), 19);
  EXPECT_EQ(estimate, 19);
}

TEST_F(Combinations, ASchedulerThatWouldNeverStepIsPointedOut) {
  Counting model;
  model.optimization = [&] {
    return Optimization(optim::SGD({model.w}), optim::StepLR({.step_size = 1}),
                        {.frequency = 5, .interval = Interval::Step});
  };
  EXPECT_THAT(stderr_of([&] { Trainer(quiet({.max_epochs = 2})).fit(model, numbers_loader(4)); }),
              HasSubstr("never stepped"));
}

TEST_F(Combinations, ABackboneKeepsItsRatioUnderOneCycle) {
  Backboned model;
  model.optimization = [&] {
    return Optimization(optim::SGD(model.head->parameters()), optim::OneCycleLR({.max_lr = 0.1, .total_steps = 9}),
                        {.interval = Interval::Step});
  };
  std::vector<double> ratios;
  model.in_training = [&](auto&&...) {
    const optim::Optimizer& optimizer = model.context().optimizer();
    if (model.context().current_epoch() == 1) ratios.push_back(optimizer.lr(1) / optimizer.lr(0));
  };
  Trainer trainer(quiet({.max_epochs = 2}));
  trainer.add<BackboneFinetuning>({.unfreeze_backbone_at_epoch = 1});
  trainer.fit(model, waves());
  EXPECT_THAT(ratios, AllOf(::testing::SizeIs(3), ::testing::Each(DoubleNear(0.1, 1e-12))));
}

TEST_F(Combinations, ReloadingDoesNotRestartTheClockOfValidation) {
  struct Data : DataModule<torch::Tensor> {
    DataLoader<torch::Tensor> train_dataloader() override { return numbers_loader(1); }
    DataLoaders<torch::Tensor> val_dataloader() override { return numbers_loader(1); }
  } data;
  Counting model;
  model.loss = [&](auto&&...) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    return -model.w.sum();
  };
  Trainer trainer(quiet({.max_epochs = 30,
                         .reload_dataloaders_every_n_epochs = 1,
                         .val_check_interval = std::chrono::milliseconds(100)}));
  trainer.fit(model, data);
  EXPECT_TRUE(trainer.callback_metrics().contains("val"));
}

TEST_F(Combinations, TheProgressOfAResumedEpochHasItsLabelAndItsOwnTime) {
  for (const std::int64_t steps : {2, 4}) {
    Counting model;
    Trainer trainer(storing({.max_steps = steps}));
    trainer.add<ProgressBar>();
    std::string shown;
    stderr_of([&] { shown = stdout_of([&] { trainer.fit(model, numbers_loader(4), {.ckpt_path = "last"}); }); });
    EXPECT_THAT(shown, ::testing::StartsWith(c10::str("Epoch 0: ", steps, "/4, 00:")));
  }
}

}  // namespace
}  // namespace fulgur::test
