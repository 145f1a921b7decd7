// A checkpoint's name, step and score describe the weights in it, and one that is asked for is saved.
#include "support/counting.h"

namespace fulgur::test {
namespace {

class SaveTiming : public InFolder {
 protected:
  std::shared_ptr<ModelCheckpoint> fit(const TrainerOptions& options, ModelCheckpointOptions saving,
                                       std::int64_t batches, const FitOptions& from = {}) {
    Trainer trainer(storing(options));
    saving.dirpath = root / "c";
    auto callback = trainer.add<ModelCheckpoint>(saving);
    said = stderr_of([&] { trainer.fit(model, numbers_loader(batches), numbers_loader(1), from); });
    return callback;
  }

  Counting model;
  std::string said;
};

TEST_F(SaveTiming, AStepWaitsForItsOwnValidation) {
  model.score = [&] { return (model.w - 4).abs().sum(); };
  const auto saver = fit({.max_epochs = 1, .val_check_interval = 2}, {.every_n_train_steps = 2, .monitor = "val"}, 10);
  EXPECT_EQ(saver->best_model_score(), 0);
  EXPECT_EQ(saved_w(saver->best_model_path()), 4);
}

TEST_F(SaveTiming, AnOutdatedValueNeitherRanksNorNames) {
  const auto saver =
      fit({.max_epochs = 1, .val_check_interval = 3},
          {.every_n_train_steps = 2, .filename = "{step}-{val:.0f}", .monitor = "val", .save_top_k = -1}, 6);
  EXPECT_THAT(names_in("c"),
              ElementsAre("step=2-val=nan.ckpt", "step=3-val=3.ckpt", "step=4-val=nan.ckpt", "step=6-val=6.ckpt"));
  ASSERT_EQ(saver->best_k_models().size(), 2);
  for (const auto& [path, score] : saver->best_k_models()) EXPECT_EQ(saved_w(path), score);
}

TEST_F(SaveTiming, LastIsSavedWhenItIsDueAlsoWithoutAValue) {
  model.loss = [&](auto&&...) {
    if (model.value() == 2) EXPECT_EQ(saved_w("c/last.ckpt"), 2);
    return -model.w.sum();
  };
  fit({.max_epochs = 1}, {.every_n_train_steps = 2, .monitor = "val", .save_last = true}, 5);
  EXPECT_THAT(names_in("c"), ElementsAre("epoch=0-step=5.ckpt", "last.ckpt"));
}

TEST_F(SaveTiming, AModuleThatChangesItsWeightsByHandIsSaved) {
  model.manual = true;
  model.loss = [&](auto&&...) {
    model.w.detach().add_(1);
    return Loss();
  };
  const auto saver = fit({.max_epochs = 3}, {.monitor = "val", .save_last = true}, 2);
  EXPECT_EQ(saved_w(saver->best_model_path()), 2);
  EXPECT_EQ(saved_w(saver->last_model_path()), 6);
}

TEST_F(SaveTiming, StepsInABatchsLastHookAndStepsOverAMultipleCount) {
  struct Late : Counting {
    void on_train_batch_end(Context& context, const Event&) override {
      for (int i = 0; i < 2; ++i) {
        context.optimizer().zero_grad();
        manual_backward(-w.sum());
        context.optimizer().step();
      }
    }
  } late;
  late.manual = true;
  late.loss = [](auto&&...) { return Loss(); };
  Trainer trainer(storing({.max_epochs = 1}));
  trainer.add<ModelCheckpoint>(
      {.dirpath = root / "c", .every_n_train_steps = 3, .filename = "{step}", .save_top_k = -1});
  trainer.fit(late, numbers_loader(4));
  EXPECT_THAT(names_in("c"), ElementsAre("last.ckpt", "step=4.ckpt", "step=6.ckpt"));
  EXPECT_EQ(saved_w("c/step=4.ckpt"), 4);
}

TEST_F(SaveTiming, ASlashInTheNameLeavesNoEmptyFolders) {
  fit({.max_epochs = 3}, {.filename = "{epoch}/{step}"}, 1);
  EXPECT_THAT(names_in("c"), ElementsAre("epoch=2/step=3.ckpt"));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(root / "c"), {}), 1);
}

TEST_F(SaveTiming, AModelThatHasDivergedNeverReplacesTheBest) {
  for (const char* monitor : {"", "val"}) {
    model.w.detach().zero_();
    model.loss = [&](auto&&...) { return -model.w.sum() * (model.context().global_step() < 2 ? 1 : NAN); };
    model.score = [&] { return torch::full({}, -model.context().global_step()); };
    const auto saver = fit({.max_epochs = 5}, {.filename = "{step}", .monitor = monitor}, 1);
    EXPECT_EQ(saved_w(saver->best_model_path()), 2);
    EXPECT_THAT(said, HasSubstr("the weights have NaN or infinity at step 3"));
    EXPECT_EQ(names_in("c").size(), *monitor ? 1 : 2);
    std::filesystem::remove_all(root / "c");
  }
}

TEST_F(SaveTiming, ALongRankingIsNotInEachFileAndIsWholeAfterAResume) {
  model.score = [&] { return model.w.sin().sum(); };
  const auto ranking_of = [](const ModelCheckpoint& saver) {
    std::vector<std::pair<std::string, double>> ranking;
    for (const auto& [path, score] : saver.best_k_models()) ranking.emplace_back(path, score);
    return ranking;
  };
  for (const std::int64_t k : {-1, 20}) {
    const ModelCheckpointOptions options{.filename = "{step}", .monitor = "val", .save_last = true, .save_top_k = k};
    const auto anew = [&] {
      std::filesystem::remove_all(root / "c");
      model.w.detach().zero_();
    };
    anew();
    const auto straight = ranking_of(*fit({.max_epochs = 40}, options, 1));
    const std::vector<std::string> names = names_in("c");
    EXPECT_EQ(
        load_file(root / "c/last.ckpt").at("callbacks").entries().at(0).second.at("best_k_models").entries().size(),
        11);
    anew();
    fit({.max_epochs = 30}, options, 1);
    EXPECT_EQ(ranking_of(*fit({.max_epochs = 40}, options, 1, {.ckpt_path = "last"})), straight);
    EXPECT_EQ(names_in("c"), names);
  }
}

TEST_F(SaveTiming, AResumeForgetsFilesThatAreGoneAndKeepsThoseBeyondALowerTop) {
  fit({.max_epochs = 3}, {.filename = "{step}", .monitor = "val", .save_top_k = 3}, 1);
  std::filesystem::remove(root / "c/step=1.ckpt");
  const auto saver = fit({.max_epochs = 4}, {.filename = "{step}", .monitor = "val"}, 1, {.ckpt_path = "last"});
  EXPECT_THAT(said, HasSubstr("beyond the top 1"));
  EXPECT_EQ(saver->best_model_score(), 2);
  EXPECT_THAT(names_in("c"), ElementsAre("last.ckpt", "step=2.ckpt", "step=3.ckpt"));
}

}  // namespace
}  // namespace fulgur::test
