// What "last", "best" and a run's folder mean where several experiments share a folder.

#include "support/counting.h"

namespace fulgur::test {
namespace {

namespace fs = std::filesystem;

struct Reading : Counting {
  explicit Reading(const fs::path& data) { depends_on("data.path", data); }
};

class Experiments : public InFolder {
 protected:
  Experiments() {
    write_file(root / "a.csv", "1");
    write_file(root / "b.csv", "2");
  }

  /// Returns w, after epochs of two steps each. The best epoch is the one that ends with w = 4.
  double fit(const std::string& data, std::int64_t epochs, const fs::path& ckpt_path = "last") {
    Reading model(root / data);
    model.score = [&] { return (model.w - 4).abs().sum(); };
    Trainer trainer(storing({.max_epochs = epochs}));
    trainer.add<ModelCheckpoint>({.monitor = "val"});
    trainer.fit(model, numbers_loader(2), numbers_loader(1), {.ckpt_path = ckpt_path});
    return model.value();
  }

  double loaded(const std::string& data, const fs::path& ckpt_path) {
    Reading model(root / data);
    Trainer(storing({.logger = false})).validate(model, numbers_loader(1), {.ckpt_path = ckpt_path, .verbose = false});
    return model.value();
  }

  std::vector<std::string> saved(int version) const { return names_in(run(version) / "checkpoints"); }
  fs::path run(int version) const { return root / c10::str("fulgur_logs/version_", version); }
};

TEST_F(Experiments, LastStartsANewRunForOtherFilesAndFindsEachAgain) {
  fit("a.csv", 3);
  const auto first = files_in(run(0));
  EXPECT_THAT(stderr_of([&] { EXPECT_EQ(fit("b.csv", 1), 2); }), HasSubstr("with this data.path"));
  EXPECT_TRUE(files_in(run(0)) == first);
  EXPECT_THAT(stderr_of([&] { fit("a.csv", 4); }), HasSubstr("version_0/checkpoints/last.ckpt\" (step 6, val 2)"));
  EXPECT_EQ(saved_w(run(0) / "checkpoints/last.ckpt"), 8);
  EXPECT_THAT(saved(1), ElementsAre("epoch=0-step=2.ckpt"));
}

TEST_F(Experiments, LastRefusesOtherContentUnderTheSameName) {
  fs::create_directory(root / "folder");
  for (const std::string name : {"a.csv", "folder/deep/x.npy"}) {
    const std::string data = name.substr(0, name.find('/'));
    write_file(root / name, "1");
    fit(data, 1);
    write_file(root / name, "3");
    const auto before = files_in("fulgur_logs");
    EXPECT_ERROR("the content of data.path has changed", fit(data, 2));
    EXPECT_TRUE(files_in("fulgur_logs") == before);
    write_file(root / name, "1");
    write_file(root / "folder/.DS_Store", "litter");
    EXPECT_THAT(stderr_of([&] { fit(data, 2); }), HasSubstr("resuming from"));
  }
}

TEST_F(Experiments, ANamedRunGoesOnWithOtherDataAsABranch) {
  fit("a.csv", 3);
  const auto first = files_in(run(0));
  EXPECT_THAT(stderr_of([&] { EXPECT_EQ(fit("b.csv", 4, run(0)), 8); }), HasSubstr("Its run differs in data.path"));
  EXPECT_TRUE(files_in(run(0)) == first);
  EXPECT_EQ(saved_w(run(1) / "checkpoints/epoch=3-step=8.ckpt"), 8);
}

TEST_F(Experiments, AFolderIsItsLastCheckpointForFitAndOtherwiseItsBest) {
  fit("a.csv", 3, "");
  fit("a.csv", 1, "");
  EXPECT_THAT(stderr_of([&] { EXPECT_EQ(loaded("a.csv", run(0)), 4); }), HasSubstr("(step 4, val 0)"));
  EXPECT_THAT(stderr_of([&] { EXPECT_EQ(fit("a.csv", 4, run(0)), 8); }), HasSubstr("(step 6, val 2)"));
  EXPECT_THAT(saved(0), ElementsAre("epoch=1-step=4.ckpt", "last.ckpt"));
  fs::rename(run(0), root / "moved");
  EXPECT_EQ(loaded("a.csv", root / "moved"), 4);
}

TEST_F(Experiments, LastRefusesAnotherSetting) {
  struct Activated : Counting {
    explicit Activated(const std::string& name) { depends_on_setting("the activation", name); }
  };
  const auto fit_with = [&](const std::string& name, std::int64_t epochs) {
    Activated model(name);
    Trainer(storing({.max_epochs = epochs})).fit(model, numbers_loader(2), {.ckpt_path = "last"});
  };
  fit_with("relu", 1);
  EXPECT_ERROR("the activation has changed", fit_with("tanh", 2));
  EXPECT_THAT(stderr_of([&] { fit_with("relu", 2); }), HasSubstr("resuming from"));
}

TEST_F(Experiments, LastTellsFineTuningsOfOtherWeightsApart) {
  const auto tune = [&](double base, std::int64_t epochs) {
    const fs::path file = root / c10::str("base_", base, ".pt");
    save_file(State::Dict{{"w", torch::full({1}, base)}}, file);
    Counting model;
    Trainer(storing({.max_epochs = epochs})).fit(model, numbers_loader(2), {.ckpt_path = "last", .weights_path = file});
    return model.value();
  };
  EXPECT_EQ(tune(100, 1), 102);
  EXPECT_EQ(tune(200, 2), 204);
  EXPECT_THAT(stderr_of([&] { EXPECT_EQ(tune(100, 3), 106); }), HasSubstr("version_0"));
}

TEST_F(Experiments, ACopyOfARunGoesOnInItsOwnFolder) {
  fit("a.csv", 3);
  fs::copy(run(0), root / "copy", fs::copy_options::recursive);
  const auto original = files_in("fulgur_logs");
  EXPECT_EQ(fit("a.csv", 4, root / "copy"), 8);
  EXPECT_EQ(saved_w("copy/checkpoints/last.ckpt"), 8);
  EXPECT_TRUE(files_in("fulgur_logs") == original);
  EXPECT_EQ(fit("a.csv", 5, root / "copy/checkpoints/last.ckpt"), 10);
  EXPECT_THAT(saved(0), ElementsAre("epoch=1-step=4.ckpt", "last.ckpt"));
  EXPECT_EQ(saved_w(run(0) / "checkpoints/last.ckpt"), 6);
}

TEST_F(Experiments, LastRefusesARunOfWhichNoCheckpointIsWhole) {
  fit("a.csv", 1);
  fs::resize_file(run(0) / "checkpoints/epoch=0-step=2.ckpt", 100);
  EXPECT_ERROR("the latest run has no usable checkpoint", fit("a.csv", 2));
}

TEST_F(Experiments, AnAddedLoggerWritesIntoTheDefaultRootDir) {
  Counting model;
  Trainer trainer(storing({.max_epochs = 1}));
  const auto table = trainer.add<CSVLogger>({});
  const auto board = trainer.add<TensorBoardLogger>({});
  trainer.fit(model, numbers_loader(2));
  EXPECT_EQ(table->log_dir(), run(0));
  EXPECT_EQ(board->log_dir(), run(0));
}

}  // namespace
}  // namespace fulgur::test
