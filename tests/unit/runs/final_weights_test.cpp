// The files that a fit leaves, and what they hold.

#include "support/counting.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

class FinalWeights : public InFolder {
 protected:
  std::vector<std::string> saved() const { return names_in(folder); }

  const std::filesystem::path folder = "fulgur_logs/version_0/checkpoints";
};

TEST_F(FinalWeights, AreSavedOnlyIfNoOtherFileHasThem) {
  const auto fit = [&](std::int64_t epochs) {
    Counting model;
    Trainer(storing({.check_val_every_n_epoch = 2, .max_epochs = epochs}))
        .fit(model, numbers_loader(2), numbers_loader(1), {.ckpt_path = "last"});
  };
  fit(1);
  EXPECT_THAT(saved(), ElementsAre("last.ckpt"));
  fit(2);
  EXPECT_THAT(saved(), ElementsAre("epoch=1-step=4.ckpt"));
  fit(3);
  fit(3);
  EXPECT_THAT(saved(), ElementsAre("epoch=1-step=4.ckpt", "last.ckpt"));
  EXPECT_EQ(saved_w(folder / "last.ckpt"), 6);
  EXPECT_EQ(load_file(root / folder / "last.ckpt").at("epoch").as<int>(), 2);
}

TEST_F(FinalWeights, IncludeOnceWhatHooksChangeAtTheEnd) {
  for (int start = 0; start < 2; ++start) {
    Counting model;
    Trainer trainer(storing({.max_epochs = 1}));
    trainer.add<LambdaCallback>({.on_train_end = [&](Context&, const Event&) { model.w.detach().mul_(7); }});
    trainer.fit(model, numbers_loader(2), {.ckpt_path = "last"});
    EXPECT_EQ(model.value(), 14);
    EXPECT_EQ(saved_w(folder / "last.ckpt"), 14);
  }
}

TEST_F(FinalWeights, IncludeWhatOnFitEndChanges) {
  Counting model;
  Trainer trainer(storing({.max_epochs = 1}));
  trainer.add<LambdaCallback>({.on_fit_end = [&](Context&, const Event&) { model.w.detach().fill_(7); }});
  trainer.fit(model, numbers_loader(2));
  EXPECT_EQ(saved_w(folder / "last.ckpt"), 7);
}

TEST_F(FinalWeights, AFileHasTheWeightsThatHooksHaveLentToItsValidation) {
  for (const std::int64_t epochs : {2, 3}) {
    Counting model;
    Trainer trainer(storing({.max_epochs = epochs}));
    trainer.add<LambdaCallback>({.on_validation_end = [&](Context&, const Event&) { model.w.detach().neg_(); },
                                 .on_validation_start = [&](Context&, const Event&) { model.w.detach().neg_(); }});
    const auto keeper = trainer.add<ModelCheckpoint>({.monitor = "val"});
    trainer.fit(model, numbers_loader(2), numbers_loader(1), {.ckpt_path = "last"});
    EXPECT_EQ(model.value(), 2 * epochs);
    EXPECT_EQ(keeper->best_model_score(), -2 * epochs);
    EXPECT_EQ(saved_w(keeper->best_model_path()), -2 * epochs);
  }
}

TEST_F(FinalWeights, AreNotSavedWithoutCheckpointing) {
  Counting model;
  Trainer(storing({.enable_checkpointing = false, .max_epochs = 1})).fit(model, numbers_loader(2));
  EXPECT_FALSE(std::filesystem::exists(root / folder));
}

TEST_F(FinalWeights, ABufferThatTurnsNanReplacesNoSoundFile) {
  Counting model;
  model.register_buffer("mask", torch::full({1}, -INFINITY));
  const Tensor mean = model.register_buffer("mean", torch::zeros({1}));
  model.loss = [&](auto&&...) {
    if (model.context().current_epoch() == 2) mean.fill_(NAN);
    return -model.w.sum();
  };
  Trainer trainer(storing({.max_epochs = 4}));
  trainer.add<ModelCheckpoint>({.save_last = true});
  EXPECT_THAT(stderr_of([&] { trainer.fit(model, numbers_loader(2)); }),
              HasSubstr("training has ended with NaN or infinity in \"mean\""));
  EXPECT_EQ(saved_w(folder / "epoch=1-step=4.ckpt"), 4);
  EXPECT_ERROR("stays as it is", trainer.save_checkpoint(model, root / folder / "last.ckpt"));
  EXPECT_EQ(saved_w(folder / "last.ckpt"), 4);
  for (const char* word : {"last", "best"}) {
    Trainer(storing()).validate(model, numbers_loader(1), {.ckpt_path = word, .verbose = false});
    EXPECT_EQ(model.value(), 4);
  }
}

TEST_F(FinalWeights, AnUnsetModeFollowsTheMetric) {
  struct Improving : Counting {
    void validation_step(const Tensor&, const Step&) override {
      accuracy.update((torch::arange(10, w.options()) < w).to(at::kLong), torch::ones({10}, w.options()).to(at::kLong));
      log("accuracy", accuracy);
      log("number", value());
    }
    metrics::Accuracy accuracy{{.task = metrics::Task::Binary}};
  };
  for (const std::int64_t epochs : {2, 4}) {
    Improving model;
    model.optimization = [&]() -> Optimization {
      return {optim::SGD({model.w}, {.lr = 1}), optim::ReduceLROnPlateau({.patience = 0}), {.monitor = "accuracy"}};
    };
    Trainer trainer(storing({.max_epochs = epochs}));
    trainer.add<EarlyStopping>({.monitor = "accuracy", .patience = 1});
    const auto by_metric = trainer.add<ModelCheckpoint>({.monitor = "accuracy"});
    const auto by_number = trainer.add<ModelCheckpoint>({.filename = "number", .monitor = "number"});
    trainer.fit(model, numbers_loader(2), numbers_loader(1), {.ckpt_path = "last"});
    EXPECT_EQ(saved_w(by_metric->best_model_path()), 2 * epochs);
    EXPECT_EQ(saved_w(by_number->best_model_path()), 2);
  }
}

TEST_F(FinalWeights, AFilesScoreIsThatOfItsAverage) {
  struct ScoresAtTheEnd : Counting {
    void on_validation_epoch_end(Context&, const Event&) override { log("late", (w - 4).abs().sum()); }
  };
  for (const std::string monitor : {"val", "late"}) {
    for (const WeightAveragingOptions& averaging :
         {WeightAveragingOptions(), {.update_every_n_steps = 0, .update_starting_at_epoch = 0}}) {
      ScoresAtTheEnd model;
      model.score = [&] { return (model.w - 4).abs().sum(); };
      Trainer trainer(storing({.max_epochs = 6}));
      trainer.add<WeightAveraging>(averaging);
      const auto keeper = trainer.add<ModelCheckpoint>({.monitor = monitor, .save_top_k = 3});
      trainer.fit(model, numbers_loader(2), numbers_loader(1));
      ASSERT_EQ(keeper->best_k_models().size(), 3);
      for (const auto& [path, score] : keeper->best_k_models()) EXPECT_EQ(std::abs(saved_w(path) - 4), score) << path;
      EXPECT_EQ(saved_w(trainer.log_dir() / "checkpoints/last.ckpt"), model.value());
    }
  }
}

TEST_F(FinalWeights, TrainingGoesOnFromTheTrainedOnesRatherThanTheAverage) {
  for (const std::int64_t epochs : {3, 4}) {
    Counting model;
    Trainer trainer(storing({.max_epochs = epochs}));
    if (epochs == 3) trainer.add<WeightAveraging>({});
    trainer.fit(model, numbers_loader(2), {.ckpt_path = "last", .restore = {.callbacks = false}});
    EXPECT_EQ(model.value(), epochs == 3 ? 3.5 : 8);
  }
}

TEST_F(FinalWeights, AReplacedFileKeepsItsMode) {
  using std::filesystem::perms;
  Counting model;
  Trainer trainer(storing({.max_epochs = 1}));
  trainer.fit(model, numbers_loader(2));
  trainer.save_checkpoint(model, root / "own.ckpt");
  std::filesystem::permissions(root / "own.ckpt", perms::owner_read | perms::owner_write);
  trainer.save_checkpoint(model, root / "own.ckpt");
  EXPECT_EQ(std::filesystem::status(root / "own.ckpt").permissions(), perms::owner_read | perms::owner_write);
}

}  // namespace
}  // namespace fulgur::test
