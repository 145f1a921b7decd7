#include "support/backbone.h"
#include "support/own_callbacks.h"
#include "support/ranks.h"

namespace fulgur::test {
namespace {

namespace fs = std::filesystem;
using torch::Tensor;

class RanksWithCallbacks : public ::testing::Test {
 protected:
  void TearDown() override { group.barrier(); }

  Group group = Trainer(on_ranks(2)).group();
  Scratch own;
  fs::path root = group.broadcast(own.path());
};

void add_all(Trainer& trainer) {
  trainer.add<BackboneFinetuning>({.unfreeze_backbone_at_epoch = 1});
  trainer.add<WeightAveraging>({.decay = 0.5, .update_bn = true});
  trainer.add<ModelPruning>({.scheduling = {{0, 0.2}}});
  trainer.add<SpikeDetection>({.rtol = 1000});
  trainer.add<OnExceptionCheckpoint>({.every_n_train_steps = 2});
}

TEST_F(RanksWithCallbacks, StayAlikeAndResumeExactly) {
  expect_same_on_all(group, expect_exact_resumption(root, on_ranks(2, {.max_epochs = 3}), add_all));
}

TEST_F(RanksWithCallbacks, GiveVirtualRanksTheBitsOfOneProcess) {
  const auto run = [](int processes) {
    Trainer trainer(on_ranks(processes, {.max_epochs = 2, .virtual_ranks = 4}));
    Backboned model;
    add_all(trainer);
    trainer.fit(model, waves(32), numbers_loader(8, 2));
    return contents(model);
  };
  EXPECT_EQ(run(2), run(1));
}

TEST_F(RanksWithCallbacks, ValidateOneAverageEvenIfARankHasNoBatch) {
  Trainer trainer(on_ranks(2, {.max_epochs = 2}));
  Backboned model;
  trainer.add<WeightAveraging>({.update_bn = true});
  trainer.add<LambdaCallback>(
      {.on_validation_epoch_start = [&](Context&, const Event&) { expect_same_on_all(group, contents(model)); }});
  trainer.fit(model, waves(24), numbers_loader(1));
  EXPECT_THAT(values(model.norm->running_mean), near(values(model.first(numbers(24).sin()).mean(0))));
}

TEST_F(RanksWithCallbacks, AllHearOfOneRanksSpike) {
  struct Spiky : Probe {
    Loss training_step(const Tensor& batch, const Step& step) override {
      return loss_on(batch) * 0 + (context().virtual_rank() == 3 && step.batch_idx == 2 ? 9 : 1);
    }
  } model;
  // A rank whose fit has thrown ends the job, so the callback runs within one that catches what it throws.
  struct Catching : SpikeDetection {
    using SpikeDetection::SpikeDetection;
    void on_train_epoch_end(Context& context, const Event& event) override {
      message = error_of([&] { SpikeDetection::on_train_epoch_end(context, event); });
    }
    std::string message;
  };
  Trainer trainer(on_ranks(2, {.default_root_dir = root, .max_epochs = 1, .virtual_ranks = 4}));
  const auto detection = trainer.add(std::make_shared<Catching>());
  trainer.fit(model, numbers_loader(20));
  EXPECT_THAT(detection->message, HasSubstr("batch 2 in epoch 0 is 9 on rank 3"));
  EXPECT_EQ(read_file(root / "skip_batches.json"), "[1,2]\n");
}

TEST_F(RanksWithCallbacks, WritePredictionsInTheOrderOfOneProcess) {
  Probe model;
  Trainer trainer(on_ranks(2));
  trainer.add<PredictionWriter>({.dirpath = root / "batches"});
  trainer.add<PredictionWriter>({.dirpath = root / "epoch", .write_interval = WriteInterval::Epoch});
  trainer.predict(model, {numbers_loader(5), numbers_loader(1)}, {.return_predictions = false});
  const State all = load_file(root / "epoch/predictions-0.pt");
  ASSERT_EQ(all.items().size(), 5);
  for (int batch = 0; batch < 5; ++batch) {
    const State one = load_file(root / c10::str("batches/predictions-0-00000", batch, ".pt"));
    for (const State& tensors : {one, all.items().at(batch)})
      EXPECT_THAT(values(tensors.items().at(0).as<Tensor>()), ElementsAre(2 * batch));
  }
  EXPECT_EQ(load_file(root / "epoch/predictions-1.pt").items().size(), 1);
}

TEST_F(RanksWithCallbacks, TuneToOneResult) {
  Trainer trainer(on_ranks(2));
  Probe model;
  const std::vector<double> before = contents(model);
  const auto loader = [](std::int64_t size) { return DataLoader(numbers(1000).sin(), {.batch_size = size}); };
  const LrCurve curve = Tuner(trainer).lr_find(model, loader(10), {.max_lr = 1e3, .min_lr = 1e-4});
  EXPECT_LT(curve.loss.size(), 100);
  expect_same_on_all(group, curve.loss);
  model.in_training = [&](const Tensor& batch, const Step&) {
    if (batch.size(0) > (group.rank() == 0 ? 100 : 20)) throw std::bad_alloc();
  };
  EXPECT_EQ(Tuner(trainer).scale_batch_size(model, loader), 16);
  EXPECT_EQ(contents(model), before);
}

TEST(OwnCallbacksOnRanks, KeepTheTopKAndShowProgress) {
  const Scratch own;
  Scored model({3, 1, 2});
  Trainer trainer(on_ranks(2, {.max_epochs = 3}));
  const std::filesystem::path folder = trainer.group().broadcast(own.path());
  const auto top = trainer.add<TopK>(folder, 2);
  const auto bar = trainer.add<OwnProgressBar>();
  trainer.add<LambdaCallback>({.setup = [](Context& context, const Event&) { EXPECT_NE(context.shared_time(), 0); }});
  trainer.fit(model, numbers_loader(4));
  EXPECT_THAT(top->written, ElementsAre("epoch0.ckpt", "epoch1.ckpt", "epoch2.ckpt"));
  EXPECT_FALSE(std::filesystem::exists(folder / "epoch0.ckpt"));
  EXPECT_EQ(load_file(folder / "epoch2.ckpt").at("fulgur").at("training").at("ranks").items().size(), 2);
  expect_same_on_all(trainer.group(), bar->seconds);
}

}  // namespace
}  // namespace fulgur::test
