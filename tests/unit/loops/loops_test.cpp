#include "support/models.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

/// The global steps at which validation ran.
std::vector<std::int64_t> validated_at(TrainerOptions options, const DataLoader<Tensor>& train) {
  Probe model;
  std::vector<std::int64_t> steps;
  model.in_evaluation = [&](auto&&...) { steps.push_back(model.context().global_step()); };
  options.num_sanity_val_steps = 0;
  Trainer(quiet(options)).fit(model, train, numbers_loader(1));
  return steps;
}

TEST(Streams, TheLastBatchStepsAndValidates) {
  EXPECT_THAT(validated_at({.accumulate_grad_batches = 2, .max_epochs = 2}, {Counter(5), {}}), ElementsAre(3, 6));
  EXPECT_THAT(validated_at({.limit_train_batches = 9, .max_epochs = 1}, {Counter(5), {}}), ElementsAre(5));
  EXPECT_THAT(validated_at({.max_epochs = 1, .val_check_interval = 2}, {Counter(5), {}}), ElementsAre(2, 4));
}

TEST(Streams, AnEndlessOneIsNotReadPastTheLimit) {
  const auto endless = std::make_shared<Counter>(-1);
  EXPECT_THAT(validated_at({.limit_train_batches = 3, .max_epochs = 2}, {endless, {.num_workers = 1}}),
              ElementsAre(3, 6));
  EXPECT_EQ(endless->given, 3);
}

TEST(Streams, BadUseIsExplained) {
  const DataLoader stream(Counter(5), {});
  Probe model;
  EXPECT_ERROR("limit_train_batches is the fraction 0.5",
               validated_at({.limit_train_batches = 0.5, .max_epochs = 1}, stream));
  EXPECT_ERROR("val_check_interval is the fraction",
               validated_at({.max_epochs = 1, .val_check_interval = 0.5}, stream));
  EXPECT_ERROR("go back to its beginning", validated_at({.max_epochs = 1}, {Counter(0), {}}));
  EXPECT_ERROR("a stream each", Trainer(quiet({.max_epochs = 1, .val_check_interval = 2})).fit(model, stream, stream));
}

TEST(Validation, CanFollowTheClock) {
  using namespace std::chrono_literals;
  EXPECT_THAT(validated_at({.max_epochs = 1, .val_check_interval = 0s}, numbers_loader(3)), ElementsAre(1, 2, 3));
  EXPECT_THAT(validated_at({.max_epochs = 1, .val_check_interval = "01:00:00:00"}, numbers_loader(3)), IsEmpty());
}

TEST(Evaluation, RestoresEachSubmodulesOwnModeAlsoAfterAnException) {
  Probe model;
  const auto frozen = model.register_module("frozen", torch::nn::Sequential(torch::nn::Dropout()));
  frozen->eval();
  frozen->ptr(0)->train();
  const auto modes = [&] {
    return std::array{model.is_training(), model.layer->is_training(), frozen->is_training(),
                      frozen->ptr(0)->is_training()};
  };
  model.in_evaluation = [&](auto&&...) { EXPECT_THAT(modes(), ::testing::Each(false)); };
  model.in_training = [&](auto&&...) { EXPECT_THAT(modes(), ElementsAre(true, true, false, true)); };
  Trainer trainer(quiet({.max_epochs = 2}));
  trainer.fit(model, numbers_loader(1), numbers_loader(1));
  model.in_evaluation = [](auto&&...) { throw Error("stop"); };
  EXPECT_ERROR("stop", trainer.test(model, numbers_loader(1)));
  EXPECT_THAT(modes(), ElementsAre(true, true, false, true));
}

TEST(Evaluation, UsesInferenceModeOnlyOutsideFitAndWhenAsked) {
  Probe model;
  std::vector<bool> inference;
  model.in_evaluation = [&](auto&&...) {
    EXPECT_FALSE(torch::GradMode::is_enabled());
    inference.push_back(c10::InferenceMode::is_enabled());
  };
  Trainer(quiet({.max_epochs = 1, .num_sanity_val_steps = 0})).fit(model, numbers_loader(1), numbers_loader(1));
  Trainer(quiet()).validate(model, numbers_loader(1));
  Trainer(quiet({.inference_mode = false})).validate(model, numbers_loader(1));
  EXPECT_THAT(inference, ElementsAre(false, true, false));
}

struct Verdict {
  Tensor score;
  std::int64_t loader;
};

TEST(Prediction, KeepsItsTypeAndItsLoader) {
  struct Judge : Module<Tensor, Verdict> {
    void on_after_batch_transfer(Tensor& batch, const Step&) override { batch = batch + 10; }
    Verdict predict_step(const Tensor& batch, const Step& step) override { return {batch, step.dataloader_idx}; }
  } model;
  Trainer trainer(quiet());
  int seen = 0;
  trainer.add<LambdaCallback>({.on_predict_batch_end = [&](Context&, const Event& event) {
    seen += static_cast<int>(event.prediction.as<Verdict>().score.size(0));
  }});
  const auto by_loader = trainer.predict(model, {numbers_loader(1), numbers_loader(3, 2)});
  ASSERT_THAT(by_loader, ElementsAre(::testing::SizeIs(1), ::testing::SizeIs(2)));
  EXPECT_THAT(values(by_loader[1][1].score), ElementsAre(12));
  EXPECT_EQ(by_loader[1][1].loader, 1);
  EXPECT_THAT(trainer.predict(model, numbers_loader(2), {.return_predictions = false}), IsEmpty());
  EXPECT_EQ(seen, 6);
}

TEST(Fit, OverfittingRepeatsTheSameBatches) {
  Probe model;
  std::vector<double> seen;
  model.in_training = [&](const Tensor& batch, const Step&) { seen.push_back(batch.item<double>()); };
  Trainer(quiet({.max_epochs = 2, .overfit_batches = 2})).fit(model, DataLoader(numbers(50), {.shuffle = true}));
  EXPECT_THAT(seen, ElementsAre(0, 1, 0, 1));
}

TEST(Fit, TrainsOnWhatTheLoaderShowsForThatEpoch) {
  const DataLoader loader(numbers(20), {.batch_size = 20, .shuffle = true});
  Probe model;
  model.in_training = [&](const Tensor& batch, const Step&) {
    EXPECT_EQ(values(batch), values(*loader.epoch(model.context().current_epoch()).begin()));
  };
  Trainer trainer(quiet({.max_epochs = 2}));
  trainer.fit(model, loader);
  EXPECT_EQ(trainer.global_step(), 2);
}

TEST(Fit, DetectAnomalyNamesTheOp) {
  struct Rooted : Probe {
    Loss training_step(const Tensor& batch, const Step&) override { return (-loss_on(batch) - 1).sqrt(); }
  } model;
  stderr_of([&] {
    EXPECT_THAT([&] { Trainer(quiet({.detect_anomaly = true, .max_steps = 1})).fit(model, numbers_loader(1)); },
                ::testing::ThrowsMessage<std::exception>(HasSubstr("SqrtBackward")));
  });
  EXPECT_FALSE(torch::autograd::AnomalyMode::is_enabled());
}

TEST(Fit, EstimatesItsSteps) {
  const auto estimate = [](const TrainerOptions& options, const DataLoader<Tensor>& loader) {
    Probe model;
    std::optional<std::int64_t> steps;
    model.optimization = [&] {
      steps = model.context().estimated_stepping_batches();
      return optim::SGD(model.parameters());
    };
    Trainer(quiet(options)).fit(model, loader);
    return steps;
  };
  EXPECT_EQ(estimate({.accumulate_grad_batches = 2, .max_epochs = 3}, numbers_loader(5)), 9);
  EXPECT_EQ(estimate({.max_epochs = 3, .max_steps = 4}, numbers_loader(5)), 4);
  EXPECT_EQ(estimate({.max_epochs = 1}, {Counter(5), {}}), std::nullopt);
}

TEST(ManualOptimization, TogglingFreezesTheOtherOptimizersAndSchedulersWaitToBeStepped) {
  Probe model;
  model.manual = true;
  model.optimization = [&] {
    return Optimization(optim::SGD({model.layer->weight}))
        .add_optimizer(optim::SGD({model.layer->bias}, {.lr = 1}))
        .add_scheduler(optim::ExponentialLR({.gamma = 0.5}));
  };
  std::vector<double> rates;
  model.in_training = [&](const Tensor& batch, const Step&) {
    optim::Optimizer& second = model.context().optimizer(1);
    const auto toggled = model.toggle_optimizer(second);
    model.manual_backward(model.loss_on(batch));
    EXPECT_FALSE(model.layer->weight.grad().defined());
    second.step();
    model.context().scheduler().step();
    rates.push_back(second.lr(0));
  };
  Trainer trainer(quiet({.max_epochs = 2}));
  trainer.fit(model, numbers_loader(1));
  EXPECT_THAT(rates, ElementsAre(0.5, 0.25));
  EXPECT_EQ(trainer.global_step(), 2);
  EXPECT_TRUE(model.layer->weight.requires_grad());
}

struct Journal : DataModule<Tensor> {
  void prepare_data() override { entries.emplace_back("prepare"); }
  void setup(Stage) override { entries.emplace_back("setup"); }
  void teardown(Stage) override { entries.emplace_back("teardown"); }

  DataLoader<Tensor> train_dataloader() override {
    entries.push_back(c10::str("train ", context().current_epoch()));
    return numbers_loader(context().current_epoch() + 1);
  }

  DataLoaders<Tensor> val_dataloader() override {
    entries.push_back(c10::str("val ", context().current_epoch()));
    return {numbers_loader(1), numbers_loader(2)};
  }

  std::vector<std::string> entries;
};

TEST(DataModule, IsAskedForNewLoadersEveryNEpochs) {
  Probe model;
  Journal data;
  Trainer trainer(quiet({.max_epochs = 4, .reload_dataloaders_every_n_epochs = 2}));
  trainer.fit(model, data);
  EXPECT_THAT(data.entries, ElementsAre("prepare", "setup", "train 0", "val 0", "train 2", "val 2", "teardown"));
  EXPECT_EQ(trainer.global_step(), 1 + 1 + 3 + 3);
  EXPECT_EQ(trainer.validate(model, data).size(), 2);
  EXPECT_ERROR("test_dataloader() gave no loader", trainer.test(model, data));
}

}  // namespace
}  // namespace fulgur::test
