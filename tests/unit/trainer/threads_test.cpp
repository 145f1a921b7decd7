// A Trainer among the threads of a service.

#include <csignal>
#include <future>
#include <set>

#include "support/models.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

template <class Code>
auto on_another_thread(const Code& code) {
  return std::async(std::launch::async, code).get();
}

/// What it learns depends on its random numbers.
struct Noisy : Module<Tensor> {
  Loss training_step(const Tensor& batch, const Step& step) override {
    in_step(step);
    return (weight - batch.mean() * torch::rand({}, batch.options())).square();
  }

  void validation_step(const Tensor& batch, const Step& step) override {
    in_validation(step);
    log("val_loss", weight + batch.mean() * torch::rand({}, batch.options()));
  }

  Optimization configure_optimizers() override { return optim::SGD(parameters(), {.lr = 0.1}); }

  std::function<void(const Step&)> in_step = [](const Step&) {};
  std::function<void(const Step&)> in_validation = [](const Step&) {};
  Tensor weight = register_parameter("weight", torch::zeros({}));
};

double fit_noisy(Noisy& model, std::uint64_t seed, TrainerOptions options = {}, const FitOptions& from = {}) {
  seed_everything(seed);
  options.max_epochs = options.max_epochs.value_or(2);
  Trainer(quiet(options)).fit(model, numbers_loader(4, 1), numbers_loader(3, 1), from);
  return model.weight.item<double>();
}

TEST(Threads, DrawNeitherTheSameNumbersTwiceNorTrainings) {
  Noisy alone;
  Noisy model;
  std::vector<double> draws;
  model.in_step = model.in_validation = [&](const Step&) {
    on_another_thread([&] {
      for (const Tensor& noise : {torch::rand({}, at::kDouble), torch::randn({}, at::kDouble),
                                  torch::dropout(numbers(400).to(at::kDouble).sqrt(), 0.5, true).sum()})
        draws.push_back(noise.item<double>());
    });
  };
  EXPECT_EQ(fit_noisy(model, 1), fit_noisy(alone, 1));
  EXPECT_EQ(std::set(draws.begin(), draws.end()).size(), draws.size());
}

TEST(Threads, DontGetTheirNumbersAgainAfterAResume) {
  const Scratch scratch;
  Probe model;
  Trainer trainer(quiet({.max_steps = 1}));
  trainer.fit(model, numbers_loader(4));
  trainer.save_checkpoint(model, scratch / "a.ckpt");
  const auto draw = [] { return on_another_thread([] { return torch::rand({}, at::kDouble).item<double>(); }); };
  const double before = draw();
  Trainer(quiet({.max_steps = 2})).fit(model, numbers_loader(4), {.ckpt_path = scratch / "a.ckpt"});
  EXPECT_NE(draw(), before);
}

TEST(Threads, TwoTrainersAreIndependentOrTheSecondIsRefused) {
  const TrainerOptions on_cpu{.accelerator = "cpu"};
  std::array<Noisy, 4> models;
  double second = 0;
  models[0].in_step = [&](const Step& step) {
    if (step.batch_idx != 1 || second != 0) return;
    second = on_another_thread([&] { return fit_noisy(models[1], 2, on_cpu); });
    on_another_thread([&] {
      EXPECT_ERROR("once for all threads",
                   fit_noisy(models[1], 2, {.accelerator = "cpu", .precision = Precision::True64}));
    });
  };
  EXPECT_EQ(fit_noisy(models[0], 1), fit_noisy(models[2], 1));
  EXPECT_EQ(second, fit_noisy(models[3], 2, on_cpu));
}

TEST(Threads, ACallOnTheWrongOneIsRefusedAndHarmsNothing) {
  Probe model;
  Trainer trainer(quiet());
  auto training = trainer.start(model);
  training.step(numbers(2));
  on_another_thread([&] {
    const char* const refusal = "another thread";
    EXPECT_ERROR(refusal, training.step(numbers(2)));
    EXPECT_ERROR(refusal, training.predict(numbers(2)));
    EXPECT_ERROR(refusal, training.finish());
    EXPECT_ERROR(refusal, trainer.fit(model, numbers_loader(2)));
    EXPECT_ERROR(refusal, trainer.validate(model, numbers_loader(2)));
    EXPECT_ERROR(refusal, Trainer(quiet()).validate(model, numbers_loader(2)));
    EXPECT_ERROR(refusal, trainer.save_checkpoint(model, "never.ckpt"));
    EXPECT_ERROR(refusal, trainer.callback_metrics());
    EXPECT_ERROR(refusal, model.context().request_stop());
    EXPECT_ERROR(refusal, model.log("loss", 1));
    EXPECT_EQ(trainer.global_step(), 1);
  });
  training.step(numbers(2));
  training.finish();
  EXPECT_EQ(on_another_thread([&] { return trainer.callback_metrics(), trainer.global_step(); }), 2);
}

TEST(Threads, AnInterruptionTakesOneBatchAndResumesExactly) {
  Noisy straight;
  const double expected = fit_noisy(straight, 1);
  for (const bool in_validation : {false, true}) {
    const Scratch scratch;
    const TrainerOptions options{
        .default_root_dir = scratch.path(), .handle_signals = false, .max_epochs = 2, .num_sanity_val_steps = 0};
    seed_everything(1);
    Noisy model;
    Trainer trainer(quiet(options));
    trainer.add<EarlyStopping>({.check_on_train_epoch_end = false, .monitor = "val_loss"});
    int batches_since = -1;
    model.in_step = model.in_validation = [&](const Step& step) {
      if (batches_since >= 0) ++batches_since;
      if (batches_since >= 0 || model.is_training() == in_validation || step.batch_idx != 1) return;
      on_another_thread([&] { trainer.interrupt(); });
      batches_since = 0;
    };
    EXPECT_THROW(trainer.fit(model, numbers_loader(4, 1), numbers_loader(3, 1)), Interrupted);
    EXPECT_EQ(batches_since, 0);
    EXPECT_FALSE(trainer.callback_metrics().contains("val_loss"));

    Noisy resumed;
    int validated = 0;
    resumed.in_validation = [&](const Step&) { ++validated; };
    EXPECT_EQ(fit_noisy(resumed, 1, options, {.ckpt_path = "last"}), expected);
    EXPECT_EQ(validated, 6);
    EXPECT_EQ(trainer.validate(model, numbers_loader(3, 1), {.verbose = false}).size(), 1);
    trainer.interrupt();
    EXPECT_THROW(trainer.validate(model, numbers_loader(3, 1)), Interrupted);
  }
}

TEST(Threads, ASnapshotHasTheNewestSoundWeightsAndStaysAsItIs) {
  Noisy model;
  Trainer trainer(quiet());
  const auto snapshots = trainer.add<ModelSnapshots<Noisy>>();
  EXPECT_EQ(snapshots->newest(), nullptr);
  auto training = trainer.start(model);
  std::vector<std::pair<std::shared_ptr<Noisy>, double>> held;
  for (int step = 0; step < 9; ++step) {
    training.step(numbers(3));
    const auto newest = on_another_thread([&] { return snapshots->newest(); });
    EXPECT_EQ(newest->weight.item<double>(), model.weight.item<double>());
    EXPECT_FALSE(newest->is_training() || newest->weight.requires_grad());
    if (step % 4 == 0) held.emplace_back(newest, model.weight.item<double>());
  }
  training.step(numbers(3) * NAN);
  training.finish();
  held.emplace_back(snapshots->newest(), held.back().second);
  for (const auto& [snapshot, weight] : held) EXPECT_EQ(snapshot->weight.item<double>(), weight);
}

TEST(Threads, APlainNetworkTakesItsSizesFromTheFirstStep) {
  const SupervisedModuleOptions options{.mlp = {{4}}};
  SupervisedModule model(options);
  Trainer trainer(quiet());
  const auto snapshots =
      trainer.add<ModelSnapshots<SupervisedModule>>([&] { return std::make_shared<SupervisedModule>(options); });
  auto training = trainer.start(model);
  const SupervisedBatch batch{.inputs = {numbers(6).view({3, 2})}, .target = numbers(3)};
  for (int step = 0; step < 3; ++step) training.step(batch);
  const Tensor predicted = snapshots->newest()->predict_step(batch, {}).outputs.front().cpu();
  EXPECT_NEAR(training.validate(batch).at("val_loss"), (predicted - batch.target).square().mean().item<double>(), 1e-5);
  training.finish();
}

volatile std::sig_atomic_t heard = 0;

TEST(Threads, TheHostsHandlerRunsAndIsBackInWhateverOrderTrainersEnd) {
  const Scratch scratch;
  const auto handler = +[](int) { heard = heard + 1; };
  const auto earlier = std::signal(SIGTERM, handler);
  std::array<Probe, 2> models;
  Trainer first(quiet({.default_root_dir = scratch / "first"}));
  Trainer second(quiet({.default_root_dir = scratch / "second"}));
  auto ends_first = first.start(models[0]);
  auto ends_last = second.start(models[1]);
  ends_first.finish();
  std::raise(SIGTERM);
  EXPECT_EQ(heard, 1);
  EXPECT_THROW(ends_last.step(numbers(2)), Interrupted);
  EXPECT_EQ(std::signal(SIGTERM, earlier), handler);
}

}  // namespace
}  // namespace fulgur::test
