#include <csignal>
#include <sys/resource.h>

#include "support/models.h"

namespace fulgur::test {
namespace {

namespace fs = std::filesystem;

class ModelCheckpointTest : public ::testing::Test {
 protected:
  /// Trains one epoch of two steps for each score.
  std::shared_ptr<ModelCheckpoint> fit(std::vector<double> scores, ModelCheckpointOptions options) {
    trainer = Trainer(quiet({.max_epochs = std::ssize(scores), .save_in_background = in_background}));
    options.dirpath = folder.path();
    auto callback = trainer.add<ModelCheckpoint>(options);
    model.scores = std::move(scores);
    trainer.fit(model, numbers_loader(2));
    return callback;
  }

  std::set<std::string> files() const {
    std::set<std::string> names;
    for (const auto& entry : fs::directory_iterator(folder.path())) names.insert(entry.path().filename());
    return names;
  }

  Scratch folder;
  Scored model{{}};
  Trainer trainer{on_test_device()};
  bool in_background = false;
};

TEST_F(ModelCheckpointTest, LastIsTheNewestAlsoWhenItIsNotTheBest) {
  for (const bool background : {false, true}) {
    in_background = background;
    const auto callback = fit({1, 2, 3}, {.monitor = "score", .save_last = true});
    EXPECT_EQ(load_file(callback->best_model_path()).at("epoch").as<int>(), 0);
    EXPECT_EQ(load_file(callback->last_model_path()).at("epoch").as<int>(), 2);
  }
  EXPECT_THAT(files(), ElementsAre("epoch=0-step=2-v1.ckpt", "epoch=0-step=2.ckpt", "last-v1.ckpt", "last.ckpt"));
}

TEST_F(ModelCheckpointTest, AnyNumberIsBetterThanNaN) {
  EXPECT_EQ(fit({NAN, 0.5, NAN}, {.monitor = "score"})->best_model_score(), 0.5);
  EXPECT_THAT(files(), ElementsAre("epoch=1-step=4.ckpt"));
}

TEST_F(ModelCheckpointTest, AKeyThatIsNeverLoggedIsAnErrorAtTheFirstCheck) {
  EXPECT_ERROR(R"(ModelCheckpoint: monitor "scor" was never logged. Logged keys: score. Did you mean "score"?)",
               fit({1, 2}, {.monitor = "scor"}));
  EXPECT_EQ(trainer.global_step(), 2);
  EXPECT_ERROR("was never logged", fit({1, 2}, {.every_n_train_steps = 1, .monitor = "scor"}));
}

TEST_F(ModelCheckpointTest, MonitoringTheStepKeepsTheNewest) {
  fit({0, 0, 0},
      {.every_n_train_steps = 1, .filename = "{step:03d}", .mode = Mode::Max, .monitor = "step", .save_top_k = 2});
  EXPECT_THAT(files(), ElementsAre("step=005.ckpt", "step=006.ckpt"));
}

TEST_F(ModelCheckpointTest, CanFollowTheClock) {
  fit({0}, {.save_top_k = -1, .train_time_interval = "01:00:00:00"});
  EXPECT_THAT(files(), IsEmpty());
  fit({0}, {.save_top_k = -1, .train_time_interval = "00:00:00:00"});
  EXPECT_THAT(files(), ElementsAre("epoch=0-step=1.ckpt", "epoch=0-step=2.ckpt"));
}

TEST_F(ModelCheckpointTest, WeightsOnlyServeTestingButNotResuming) {
  const auto callback =
      fit({0.25}, {.auto_insert_metric_name = false, .filename = "{score}_{score:.1e}", .save_weights_only = true});
  EXPECT_THAT(files(), ElementsAre("0.25_2.5e-01.ckpt"));
  EXPECT_EQ(load_file(callback->best_model_path()).find("optimizer_states"), nullptr);
  Probe other;
  trainer.test(other, numbers_loader(1), {.ckpt_path = "last"});
  EXPECT_TRUE(other.layer->weight.equal(model.layer->weight));
  EXPECT_ERROR("it holds weights only", trainer.fit(other, numbers_loader(1), {.ckpt_path = "best"}));
}

TEST_F(ModelCheckpointTest, TwoInOneFolderKeepOutOfEachOthersWay) {
  trainer = Trainer(quiet({.max_epochs = 2}));
  const auto best = trainer.add<ModelCheckpoint>({.dirpath = folder.path(), .monitor = "score"});
  trainer.add<ModelCheckpoint>({.dirpath = folder.path()});
  model.scores = {1, 2};
  trainer.fit(model, numbers_loader(2));
  EXPECT_THAT(files(), ElementsAre("epoch=0-step=2.ckpt", "epoch=1-step=4.ckpt"));
}

TEST_F(ModelCheckpointTest, AFailedSaveIsThrownAndTheEarlierCheckpointStaysTheBest) {
  rlimit earlier{};
  ::getrlimit(RLIMIT_FSIZE, &earlier);
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  for (const bool background : {false, true}) {
    trainer = Trainer(quiet({.max_epochs = 2, .save_in_background = background}));
    const auto callback = trainer.add<ModelCheckpoint>({.dirpath = folder.path()});
    trainer.add<LambdaCallback>({.on_save_checkpoint = [&](Context& context, const Event&) {
      const rlimit no_room{100, earlier.rlim_max};
      if (context.global_step() == 4) ::setrlimit(RLIMIT_FSIZE, &no_room);
    }});
    model.scores = {0, 0};
    const std::string error = error_of([&] { trainer.fit(model, numbers_loader(2)); });
    ::setrlimit(RLIMIT_FSIZE, &earlier);
    EXPECT_THAT(error, AllOf(HasSubstr("epoch=1-step=4.ckpt"), HasSubstr("File too large")));
    EXPECT_THAT(files(), ElementsAre("epoch=0-step=2.ckpt"));
    EXPECT_EQ(load_file(callback->best_model_path()).at("global_step").as<int>(), 2);
    fs::remove(callback->best_model_path());
  }
  std::signal(SIGXFSZ, handler);
}

TEST_F(ModelCheckpointTest, BadUseIsExplained) {
  EXPECT_ERROR("nothing to rank by", ModelCheckpoint({.save_top_k = 2}));
  EXPECT_ERROR("a callback for each", ModelCheckpoint({.every_n_epochs = 1, .every_n_train_steps = 1}));
  EXPECT_ERROR("don't pair up", ModelCheckpoint({.filename = "{epoch"}));
  EXPECT_ERROR("no format for a number", ModelCheckpoint({.filename = "{loss:s}"}));
  EXPECT_ERROR("has saved nothing", Trainer(quiet()).test(model, numbers_loader(1), {.ckpt_path = "best"}));
}

}  // namespace
}  // namespace fulgur::test
