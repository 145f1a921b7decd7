#include <span>

#include "support/models.h"

namespace fulgur::test {
namespace {

/// Its weight starts at 0, and each step adds the learning rate, whose schedule would go 8, 4, 2, 1, ...
struct Climber : Module<torch::Tensor> {
  Loss training_step(const torch::Tensor&, const Step&) override { return -weight; }
  Optimization configure_optimizers() override {
    Optimization optimization(optim::SGD(parameters(), {.lr = 8}));
    optimization.add_scheduler(optim::ExponentialLR({.gamma = 0.5}));
    return optimization;
  }

  torch::Tensor weight = register_parameter("weight", torch::zeros({}));
};

/// The weight after `epochs` of one step each. The rates are 8, 4, 3, 2 and 2, so the epochs from the second on start
/// with 8, 12, 15 and 17.
double climbed(const std::filesystem::path& root, std::int64_t epochs) {
  Climber model;
  Trainer trainer(on_test_device(
      {.default_root_dir = root, .enable_model_summary = false, .enable_progress_bar = false, .max_epochs = epochs}));
  trainer.add<StochasticWeightAveraging>(
      {.annealing_epochs = 2, .annealing_strategy = optim::AnnealStrategy::Linear, .swa_epoch_start = 2, .swa_lrs = 2});
  trainer.fit(model, numbers_loader(1), {.ckpt_path = "last"});
  return model.weight.item<double>();
}

TEST(StochasticWeightAveraging, AnnealsInPlaceOfTheScheduleAndEndsWithTheAverage) {
  const Scratch scratch;
  EXPECT_NEAR(climbed(scratch.path(), 5), (8 + 12 + 15 + 17) / 4.0, 1e-5);
  const State saved = load_file(scratch / "fulgur_logs/version_0/swa.ckpt");
  EXPECT_NEAR(saved.at("state_dict").at("weight").as<torch::Tensor>().item<double>(), 13, 1e-5);
}

TEST(StochasticWeightAveraging, GoesOnFromTheTrainedWeightsAndItsStoredState) {
  const Scratch scratch;
  EXPECT_EQ(climbed(scratch.path(), 3), 10);
  const State saved = load_file(scratch / "fulgur_logs/version_0/checkpoints/last.ckpt");
  const State& own = saved.at("callbacks").at("StochasticWeightAveraging");
  EXPECT_EQ(own.at("n_averaged").as<std::int64_t>(), 2);
  EXPECT_THAT(values(own.at("averages").items().at(0).as<torch::Tensor>()), ElementsAre(10));
  EXPECT_THAT(own.at("first_lrs").as<std::vector<double>>(), ElementsAre(4));
  EXPECT_NEAR(climbed(scratch.path(), 5), 13, 1e-5);
}

/// The rate that an earlier callback sees at the start of each epoch that a fit to `epochs` trains.
std::vector<double> rates_until(const std::filesystem::path& root, std::int64_t epochs) {
  Climber model;
  Trainer trainer(on_test_device(
      {.default_root_dir = root, .enable_model_summary = false, .enable_progress_bar = false, .max_epochs = epochs}));
  std::vector<double> rates;
  trainer.add<LambdaCallback>(
      {.on_train_epoch_start = [&](Context& context, const Event&) { rates.push_back(context.optimizer().lr(0)); }});
  trainer.add<StochasticWeightAveraging>({.annealing_epochs = 4,
                                          .annealing_strategy = optim::AnnealStrategy::Linear,
                                          .swa_epoch_start = 0.5,
                                          .swa_lrs = 2});
  trainer.fit(model, numbers_loader(1), {.ckpt_path = "last"});
  return rates;
}

TEST(StochasticWeightAveraging, ShowsEachEpochItsRateAndGoesOnUnderAHigherLimit) {
  const Scratch scratch;
  EXPECT_THAT(rates_until(scratch.path(), 4), ElementsAre(8, 4, 3.5, 3));
  const std::vector<double> later = rates_until(scratch.path(), 20);
  EXPECT_THAT(std::span(later).first(3), ElementsAre(2.5, 2, 2));
  const State saved = load_file(scratch / "fulgur_logs/version_0/checkpoints/last.ckpt");
  EXPECT_EQ(saved.at("callbacks").at("StochasticWeightAveraging").at("n_averaged").as<std::int64_t>(), 19);
}

TEST(StochasticWeightAveraging, TheAverageIsNotGivenTheScoreOfTheTrainedWeights) {
  struct Validated : Climber {
    void validation_step(const torch::Tensor&, const Step&) override { log("val_loss", -weight); }
  } model;
  const Scratch scratch;
  Trainer trainer(on_test_device({.default_root_dir = scratch.path(), .enable_progress_bar = false, .max_epochs = 3}));
  trainer.add<StochasticWeightAveraging>({.swa_epoch_start = 1, .swa_lrs = 2});
  trainer.fit(model, numbers_loader(1), numbers_loader(1));
  const auto said_of = [&](const std::string& file) {
    return stderr_of(
        [&] { trainer.validate(model, numbers_loader(1), {.ckpt_path = scratch / "fulgur_logs/version_0" / file}); });
  };
  EXPECT_THAT(said_of("swa.ckpt"), HasSubstr("(step 3)"));
  EXPECT_THAT(said_of("checkpoints/epoch=2-step=3.ckpt"), HasSubstr("(step 3, val_loss"));
}

TEST(StochasticWeightAveraging, NeedsALearningRate) { EXPECT_ERROR("swa_lrs is 0", StochasticWeightAveraging({})); }

}  // namespace
}  // namespace fulgur::test
