// Nothing that a run has stored is lost to another.
#include <csignal>

#include "support/counting.h"

namespace fulgur::test {
namespace {

namespace fs = std::filesystem;

class RunFolder : public InFolder {
 protected:
  /// One step an epoch. The best is at w = 2. Returns what it said.
  std::string fit(std::int64_t epochs, const FitOptions& from = {}) {
    Counting model;
    model.score = [&] { return (model.w - 2).abs().sum(); };
    Trainer trainer = make_trainer(epochs);
    return stderr_of([&] { trainer.fit(model, numbers_loader(1), numbers_loader(1), from); });
  }

  Trainer make_trainer(std::int64_t epochs) {
    Trainer trainer(storing({.max_epochs = epochs}));
    trainer.add<CSVLogger>({.name = "logs", .save_dir = root.path(), .version = version});
    trainer.add<TensorBoardLogger>({.name = "logs", .save_dir = root.path(), .version = version});
    trainer.add<ModelCheckpoint>({.dirpath = dirpath,
                                  .enable_version_counter = counts_versions,
                                  .filename = "{step}",
                                  .monitor = "val",
                                  .save_last = true});
    return trainer;
  }

  std::optional<std::string> version;
  fs::path dirpath;
  bool counts_versions = true;
};

TEST_F(RunFolder, AnOlderCheckpointBranchesOffAndLeavesTheRestWhole) {
  fit(4);
  const auto finished = files_in("logs/version_0");
  EXPECT_THAT(fit(3, {.ckpt_path = root / "logs/version_0/checkpoints/step=2.ckpt"}), HasSubstr("branches off"));
  EXPECT_EQ(files_in("logs/version_0"), finished);
  EXPECT_THAT(names_in("logs/version_1/checkpoints"), ElementsAre("last.ckpt", "step=3.ckpt"));
  EXPECT_EQ(read_file(root / "logs/version_1/metrics.csv"), "epoch,step,val\n0,0,1\n1,1,0\n2,2,1\n");

  EXPECT_THAT(fit(5, {.ckpt_path = "last"}), HasSubstr("version_1/checkpoints/last.ckpt"));
  EXPECT_THAT(fit(5, {.ckpt_path = root / "logs/version_0/checkpoints/last.ckpt"}), Not(HasSubstr("branches")));
  EXPECT_EQ(read_file(root / "logs/version_1/metrics.csv"), read_file(root / "logs/version_0/metrics.csv"));
  EXPECT_FALSE(fs::exists(root / "logs/version_2"));
}

TEST_F(RunFolder, ABranchOfACopyWithFixedFoldersLosesNothingEither) {
  version = "only";
  dirpath = root / "shared";
  fit(4);
  fs::create_directory(root / "elsewhere");
  fs::copy_file(root / "shared/step=2.ckpt", root / "elsewhere/copy.ckpt");
  const auto finished = files_in(".");
  fit(3, {.ckpt_path = root / "elsewhere/copy.ckpt"});
  fit(4, {.ckpt_path = "last"});
  EXPECT_THAT(files_in("."), ::testing::IsSupersetOf(finished));
  EXPECT_THAT(names_in("shared"), ElementsAre("last-v1.ckpt", "last.ckpt", "step=2.ckpt", "step=3.ckpt"));
  EXPECT_EQ(read_file(root / "logs/only.branch_1/metrics.csv"), read_file(root / "logs/only/metrics.csv"));
}

TEST_F(RunFolder, ABranchOverwritesNothingAlsoWithoutAVersionCounter) {
  dirpath = root / "shared";
  counts_versions = false;
  fit(4);
  const auto finished = files_in("shared");
  fit(3, {.ckpt_path = root / "shared/step=2.ckpt"});
  fit(4, {.ckpt_path = "last"});
  fit(2, {.weights_path = root / "shared/step=2.ckpt"});
  EXPECT_THAT(files_in("shared"), ::testing::IsSupersetOf(finished));
}

TEST_F(RunFolder, AMovedCheckpointTakesOverNoFileOfAnotherRun) {
  dirpath = root / "used";
  fit(1);
  fs::rename(root / "used", root / "archived");
  fit(1);
  const auto second = files_in("used");
  fit(2, {.ckpt_path = root / "archived/last.ckpt"});
  EXPECT_THAT(files_in("used"), ::testing::IsSupersetOf(second));

  dirpath = root / "newest";
  fit(1);
  fs::copy_file(root / "newest/last.ckpt", root / "archived/copy.ckpt");
  dirpath = root / "archived";
  const auto first = files_in("archived");
  fit(2, {.ckpt_path = "last"});
  EXPECT_THAT(files_in("archived"), ::testing::IsSupersetOf(first));
}

TEST_F(RunFolder, LastFindsABranchThatDiedBeforeItsFirstSave) {
  fit(4);
  const auto finished = files_in("logs/version_0");
  Counting model;
  model.loss = [](auto&&...) -> Loss { throw Error("died"); };
  stderr_of([&] {
    EXPECT_ERROR("died", make_trainer(6).fit(model, numbers_loader(1), numbers_loader(1), {.ckpt_path = "best"}));
  });
  EXPECT_THAT(fit(6, {.ckpt_path = "last"}), HasSubstr("version_1"));
  EXPECT_EQ(files_in("logs/version_0"), finished);
}

TEST_F(RunFolder, TheFileOfWeightsPathIsNeverDeleted) {
  fit(1);
  const fs::path source = root / "logs/version_0/checkpoints/step=1.ckpt";
  fit(2, {.ckpt_path = "last", .weights_path = source});
  EXPECT_TRUE(fs::exists(source));
}

TEST_F(RunFolder, KeepsEachSetOfHyperparameters) {
  struct Settings {
    int width;
  };
  version = "fixed";
  for (const int width : {1, 2, 3}) {
    Counting model;
    model.save_hyperparameters(Settings{width});
    Trainer trainer = make_trainer(1);
    if (width < 3) trainer.fit(model, numbers_loader(1), numbers_loader(1));
    if (width == 3) trainer.validate(model, numbers_loader(1), {.verbose = false});
  }
  EXPECT_EQ(read_file(root / "logs/fixed/hparams.superseded_0.yaml"), "width: 1\n");
  EXPECT_EQ(read_file(root / "logs/fixed/hparams.yaml"), "width: 2\n");
  EXPECT_EQ(read_file(root / "logs/fixed/hparams.evaluation_0.yaml"), "width: 3\n");
}

TEST_F(RunFolder, JobsWithTheirOwnDirpathsRunSideBySide) {
  dirpath = root / "a";
  Counting model;
  Trainer first = make_trainer(1);
  stderr_of([&] {
    auto training = first.start(model, numbers_loader(1), {.ckpt_path = "last"});
    dirpath = root / "b";
    Counting other;
    make_trainer(1).fit(other, numbers_loader(1), numbers_loader(1), {.ckpt_path = "last"});
    training.step(numbers(1));
    training.finish();
  });
  EXPECT_TRUE(fs::exists(root / "a/last.ckpt") && fs::exists(root / "b/last.ckpt"));
}

TEST_F(RunFolder, OneTrainerCanGoBackToItsBest) {
  Counting model;
  model.score = [&] { return (model.w - 2).abs().sum(); };
  Trainer trainer = make_trainer(4);
  trainer.fit(model, numbers_loader(1), numbers_loader(1));
  const auto finished = files_in("logs/version_0");
  stderr_of([&] { trainer.fit(model, numbers_loader(1), numbers_loader(1), {.ckpt_path = "best"}); });
  EXPECT_EQ(files_in("logs/version_0"), finished);
  EXPECT_EQ(trainer.log_dir(), root / "logs/version_1");
  EXPECT_EQ(trainer.validate(model, numbers_loader(1), {.ckpt_path = "best", .verbose = false})[0].at("val"), 1);
}

TEST_F(RunFolder, HasOneWriter) {
  for (const auto& [own_version, own_dirpath] :
       {std::pair<std::optional<std::string>, fs::path>(), {"fixed", root / "c"}}) {
    std::tie(version, dirpath) = std::pair(own_version, own_dirpath);
    Counting model;
    Trainer first = make_trainer(5);
    stderr_of([&] {
      auto training = first.start(model, numbers_loader(1), {.ckpt_path = "last"});
      const auto before = files_in(".");
      Counting other;
      EXPECT_ERROR("another run is writing", make_trainer(5).fit(other, numbers_loader(1), {.ckpt_path = "last"}));
      EXPECT_EQ(files_in("."), before);
      make_trainer(5).validate(other, numbers_loader(1), {.verbose = false});
      EXPECT_THAT(files_in("."), ::testing::IsSupersetOf(before));
      EXPECT_TRUE(fs::exists(root / "logs" / (version ? "fixed.branch_1" : "version_1") / "metrics.csv"));
      training.step(numbers(1));
      training.finish();
    });
    EXPECT_THAT(fit(2, {.ckpt_path = "last"}), HasSubstr("resuming"));
  }
}

TEST_F(RunFolder, TwoTrainersMayShareALogger) {
  const auto logger = std::make_shared<CSVLogger>(CSVLoggerOptions{.save_dir = root.path()});
  Counting actor;
  Counting critic;
  Trainer first(storing());
  Trainer second(storing());
  first.add(logger);
  second.add(logger);
  auto acting = first.start(actor);
  auto criticizing = second.start(critic);
  acting.step(numbers(1));
  criticizing.step(numbers(1));
  criticizing.finish();
  acting.finish();
  EXPECT_THAT(names_in("fulgur_logs/version_0/checkpoints"),
              ElementsAre("epoch=0-step=1-v1.ckpt", "epoch=0-step=1.ckpt"));
}

TEST_F(RunFolder, ARefusedCallChangesNoFile) {
  fit(4);
  fs::remove(root / "logs/version_0/checkpoints/last.ckpt");  // So that a resume would cut the logs back.
  const auto before = files_in(".");
  const std::vector<std::pair<std::string, std::function<void(Trainer&, Counting&, FitOptions)>>> refusals{
      {"has no batches",
       [](Trainer& trainer, Counting& model, const FitOptions& from) {
         trainer.fit(model, DataLoader(numbers(1), {.batch_size = 2, .drop_last = true}), from);
       }},
      {"no validation to prune after", [](Trainer& trainer, Counting& model, const FitOptions& from) {
         trainer.add<ModelPruning>({.prune_on_train_epoch_end = false});
         trainer.fit(model, numbers_loader(1), from);
       }}};
  for (const auto& [cause, call] : refusals) {
    for (const char* from : {"", "last"}) {
      Counting model;
      Trainer trainer = make_trainer(5);
      stderr_of([&] { EXPECT_ERROR(cause, call(trainer, model, {.ckpt_path = from})); });
      EXPECT_EQ(files_in("."), before) << cause;
      EXPECT_FALSE(fs::exists(root / "logs/version_1"));
    }
  }
}

TEST_F(RunFolder, ANewTrainerFindsTheBestAlsoOfWeightsOnlyAndAfterAMove) {
  for (const bool weights_only : {false, true}) {
    const ModelCheckpointOptions options{.monitor = "val", .save_last = true, .save_weights_only = weights_only};
    Counting model;
    model.score = [&] { return (model.w - 2).abs().sum(); };
    Trainer trainer(storing({.max_epochs = 4}));
    trainer.add<ModelCheckpoint>(options);
    trainer.fit(model, numbers_loader(1), numbers_loader(1));
    Trainer(storing()).validate(model, numbers_loader(1), {.ckpt_path = "best", .verbose = false});
    EXPECT_EQ(model.value(), 2);

    fs::rename(root / "fulgur_logs", root / (weights_only ? "a" : "b"));
    Counting other;
    Trainer later(storing());
    later.add<CSVLogger>({.name = weights_only ? "a" : "b", .save_dir = root.path()});
    later.validate(other, numbers_loader(1), {.ckpt_path = "best", .verbose = false});
    EXPECT_EQ(other.value(), 2);
  }
}

TEST_F(RunFolder, ANewExperimentDoesNotResumeARunWithoutALogger) {
  Counting model;
  Trainer(storing({.logger = false, .max_epochs = 1})).fit(model, numbers_loader(1));
  EXPECT_THAT(fit(1, {.ckpt_path = "last"}), HasSubstr("starts afresh"));
}

TEST_F(RunFolder, WhatASignalSavedGoesOnceItIsOutdatedAndIsNoOtherRunsToOverwrite) {
  const auto run = [&](double interrupted_at, const fs::path& from) {
    Counting model;
    model.loss = [&](auto&&...) {
      if (model.value() + 1 == interrupted_at) std::raise(SIGTERM);
      return -model.w.sum();
    };
    Trainer trainer(storing({.logger = false, .max_epochs = 2}));
    trainer.add<ModelCheckpoint>({.filename = "{step}", .monitor = "val"});
    stderr_of([&] {
      try {
        trainer.fit(model, numbers_loader(3), numbers_loader(1), {.ckpt_path = from});
      } catch (const Interrupted& interruption) {
        EXPECT_EQ(saved_w(interruption.ckpt_path()), interrupted_at);
      }
    });
    return names_in("checkpoints");
  };
  EXPECT_THAT(run(1, {}), ElementsAre("interrupted.ckpt"));
  EXPECT_THAT(run(2, {}), ElementsAre("interrupted-v1.ckpt", "interrupted.ckpt"));
  EXPECT_THAT(run(5, "last"), ElementsAre("interrupted-v1.ckpt", "interrupted.ckpt", "step=3.ckpt"));
  EXPECT_THAT(run(0, "last"), ElementsAre("interrupted.ckpt", "last.ckpt", "step=3.ckpt"));
  EXPECT_EQ(saved_w("checkpoints/interrupted.ckpt"), 1);
}

}  // namespace
}  // namespace fulgur::test
