#include <thread>

#include "support/models.h"

namespace fulgur::test {
namespace {

using namespace std::chrono_literals;

std::int64_t epochs_run(std::vector<double> scores, EarlyStoppingOptions options, std::int64_t min_epochs = 0) {
  Trainer trainer(quiet({.max_epochs = std::ssize(scores), .min_epochs = min_epochs}));
  if (options.monitor.empty()) options.monitor = "score";
  trainer.add<EarlyStopping>(options);
  Scored model(std::move(scores));
  trainer.fit(model, numbers_loader(1));
  return trainer.current_epoch();
}

TEST(EarlyStopping, StopsForEachOfItsReasons) {
  EXPECT_EQ(epochs_run({1, 2, 2, 2, 9}, {.mode = Mode::Max, .patience = 2}), 4);
  EXPECT_EQ(epochs_run({1, NAN, 0}, {}), 2);
  EXPECT_EQ(epochs_run({1, NAN, 0}, {.check_finite = false}), 3);
  EXPECT_EQ(epochs_run({1, 7, 0}, {.divergence_threshold = 5}), 2);
}

TEST(EarlyStopping, TrainingGoesOnIfTheMetricRecoversBeforeMinEpochs) {
  EXPECT_EQ(epochs_run({5, 6, 4, 3, 2, 1}, {.patience = 1}, 4), 6);
  EXPECT_EQ(epochs_run({5, 6, 7, 8, 2, 1}, {.patience = 1}, 4), 4);
}

TEST(EarlyStopping, AReachedGoalIsNotTakenBack) {
  EXPECT_EQ(epochs_run({5, 0, 4, 3, 2, 2}, {.stopping_threshold = 1}, 4), 4);
}

TEST(EarlyStopping, AKeyThatIsNeverLoggedListsThoseThatAre) {
  EXPECT_ERROR(R"(EarlyStopping: monitor "scor" was never logged. Logged keys: score. Did you mean "score"?)",
               epochs_run({1}, {.monitor = "scor"}));
  EXPECT_EQ(epochs_run({1, 1}, {.monitor = "scor", .strict = false}), 2);
}

TEST(LearningRateMonitor, NamesGroups) {
  Probe model;
  model.optimization = [&] {
    optim::AdamW adam({model.layer->weight}, {.lr = 0.5});
    adam.add_param_group({model.layer->bias}, {.lr = 0.25}, "bias");
    return adam;
  };
  Trainer trainer(quiet({.max_epochs = 1}));
  trainer.add<LearningRateMonitor>({.log_momentum = true});
  EXPECT_ERROR("there is no logger", trainer.fit(model, numbers_loader(1)));
  trainer.add<MemoryLogger>();
  trainer.fit(model, numbers_loader(1));
  EXPECT_THAT(trainer.callback_metrics(), ElementsAre(Pair("lr-AdamW/bias", 0.25), Pair("lr-AdamW/bias-momentum", 0.9),
                                                      Pair("lr-AdamW/pg1", 0.5), Pair("lr-AdamW/pg1-momentum", 0.9)));
}

TEST(GradientAccumulationScheduler, RefusesASecondSourceOfTheFactor) {
  Probe model;
  Trainer trainer(quiet({.accumulate_grad_batches = 2, .max_epochs = 1}));
  trainer.add<GradientAccumulationScheduler>({.scheduling = {{1, 4}}});
  EXPECT_ERROR("Use one or the other", trainer.fit(model, numbers_loader(1)));
}

TEST(Timer, MaxTimeEndsAnEndlessRunButWaitsForMinSteps) {
  Probe model;
  model.in_training = [](auto&&...) { std::this_thread::sleep_for(2ms); };
  Trainer trainer(quiet({.max_time = 1ms, .min_epochs = 0, .min_steps = 3}));
  const std::string said = stderr_of([&] { trainer.fit(model, DataLoader(Counter(-1), {})); });
  EXPECT_EQ(trainer.global_step(), 3);
  EXPECT_THAT(said, AllOf(HasSubstr("the time is up"), Not(HasSubstr("max_epochs"))));
}

TEST(Timer, CanWaitForTheEndOfTheEpoch) {
  Probe model;
  model.in_training = [](auto&&...) { std::this_thread::sleep_for(2ms); };
  Trainer trainer(quiet());
  const auto timer = trainer.add<Timer>({.duration = 1ms, .interval = Interval::Epoch, .verbose = false});
  trainer.fit(model, numbers_loader(4));
  EXPECT_EQ(trainer.global_step(), 4);
  EXPECT_LT(timer->time_remaining(), 0);
  EXPECT_EQ(timer->time_elapsed(Stage::Test), 0);
}

TEST(ModelSummary, ListsLayersToTheGivenDepthAndCountsTiedWeightsOnce) {
  Probe model;
  const torch::nn::Linear wide(100, 10);
  wide->bias.requires_grad_(false);
  model.register_module("block", torch::nn::Sequential(wide, wide))->eval();
  EXPECT_EQ(summarize(model),
            "Name   Type        Params  Mode\n"
            "-----  ----------  ------  -----\n"
            "layer  Linear           2  train\n"
            "block  Sequential   1,010  eval\n"
            "1,012 parameters, 1,002 of them trainable (0.004 MB)\n");
  EXPECT_THAT(summarize(model, {.max_depth = -1}), HasSubstr("block.1"));
}

TEST(ProgressBar, PrintsFewPlainLinesWhenOutputIsNoTerminal) {
  Probe model;
  model.in_training = [&](auto&&...) {
    model.log("shown", 0.5, {.prog_bar = true});
    model.log("hidden", 0.5);
  };
  Trainer trainer(quiet({.max_epochs = 50}));
  trainer.add<ProgressBar>({.line_interval = 24h});
  EXPECT_THAT(stdout_of([&] { trainer.fit(model, numbers_loader(3)); }),
              ::testing::MatchesRegex("Epoch 0: 3/3, [^\n\r\x1b]*it[^\n,]*, shown=0.5\nEpoch 49: 3/3, [^\n\r\x1b]*\n"));
}

}  // namespace
}  // namespace fulgur::test
