// Between two steps: evaluation, and other Trainers.

#include <csignal>

#include "support/models.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

/// Its predictions show its mode, and draw random numbers.
struct Surrogate : Probe {
  Tensor predict_step(const Tensor& batch, const Step&) override {
    TORCH_CHECK(!is_training() && !at::GradMode::is_enabled() && !c10::InferenceMode::is_enabled());
    return layer(batch) + 0 * torch::rand_like(batch);
  }
};

TEST(BetweenSteps, EvaluationSeesThePresentModelAndLeavesTrainingAsItIs) {
  for (const TrainerOptions& options : {TrainerOptions{.accumulate_grad_batches = 2}, {.capture = true}}) {
    const auto train = [&](bool evaluates) {
      seed_everything(1);
      Surrogate model;
      model.in_evaluation = [&](const Tensor& batch, const Step&) { model.log("loss", model.loss_on(batch)); };
      Trainer trainer(quiet(options));
      trainer.add<EarlyStopping>({.check_on_train_epoch_end = false, .monitor = "never_logged"});
      auto training = trainer.start(model);
      for (int step = 0; step < 6; ++step) {
        training.step(torch::rand({2, 1}));
        if (!evaluates) continue;
        const Tensor expected = model.layer(numbers(3).to(model.layer->weight.device())).cpu();
        const auto loss = (expected - 1).square().mean().item<double>();
        EXPECT_TRUE(training.predict(numbers(3)).cpu().equal(expected));
        EXPECT_TRUE(trainer.predict(model, numbers_loader(3, 3)).front().equal(expected));
        EXPECT_NEAR(trainer.validate(model, numbers_loader(3), {.verbose = false}).front().at("loss"), loss, 1e-5);
        EXPECT_NEAR(trainer.test(model, numbers_loader(3), {.verbose = false}).front().at("loss"), loss, 1e-5);
        EXPECT_FALSE(trainer.callback_metrics().contains("loss"));
      }
      training.finish();
      return values(torch::nn::utils::parameters_to_vector(model.parameters()));
    };
    EXPECT_EQ(train(true), train(false));
  }
}

TEST(BetweenSteps, ARefusedCallEndsNothing) {
  Surrogate model;
  Surrogate other;
  Trainer trainer(quiet());
  auto training = trainer.start(model);
  EXPECT_ERROR("only the model that it is training", trainer.validate(other, numbers_loader(2)));
  EXPECT_ERROR("only the model that it is training", trainer.predict(model, numbers_loader(2), {.ckpt_path = "last"}));
  EXPECT_THROW(training.predict(torch::ones({2, 5})), c10::Error);
  EXPECT_TRUE(model.is_training());
  model.in_training = [&](const Tensor& batch, const Step&) { EXPECT_ERROR("between steps", training.predict(batch)); };
  training.step(numbers(2));
  training.finish();
  EXPECT_EQ(trainer.global_step(), 1);
  EXPECT_ERROR("between steps", training.predict(numbers(2)));
}

auto libtorch_flags() {
  return std::tuple(c10::get_default_dtype_as_scalartype(), at::globalContext().deterministicAlgorithms(),
                    at::get_num_threads(), torch::autograd::AnomalyMode::is_enabled(),
                    c10::WarningUtils::get_warning_handler(), std::getenv("CUBLAS_WORKSPACE_CONFIG") != nullptr);
}

TEST(Turns, EachTrainerStepsWithItsOwnFlagsAndLeavesNoneBehind) {
  const auto before = libtorch_flags();
  const std::vector<TrainerOptions> options{
      {.accelerator = "cpu", .deterministic = Deterministic::Warn, .num_threads = 3, .precision = Precision::True64},
      {.accelerator = "cpu"},
      {.accelerator = "cpu", .detect_anomaly = true, .deterministic = Deterministic::Warn, .num_threads = 5}};
  std::vector<std::size_t> order{0, 1, 2};
  do {
    std::array<Probe, 3> models;
    int steps = 0;
    std::vector<Trainer> trainers;
    std::vector<Training<Tensor>> trainings;
    for (std::size_t i = 0; i < 3; ++i) {
      models.at(i).in_training = [&, i](const Tensor&, const Step&) {
        ++steps;
        EXPECT_EQ(torch::ones({}).scalar_type(), i == 0 ? torch::kDouble : torch::kFloat);
        EXPECT_EQ(at::globalContext().deterministicAlgorithms(), i != 1);
        EXPECT_EQ(at::get_num_threads(), options[i].num_threads.value_or(std::get<2>(before)));
        EXPECT_EQ(torch::autograd::AnomalyMode::is_enabled(), i == 2);
      };
      trainings.push_back(trainers.emplace_back(quiet(options[i])).start(models.at(i)));
    }
    for (const std::size_t finishing : order) {
      for (auto& training : trainings) {
        if (!training.done()) training.step(numbers(2));
      }
      trainings[finishing].finish();
    }
    EXPECT_EQ(steps, 3 + 2 + 1);
    EXPECT_EQ(libtorch_flags(), before);
  } while (std::ranges::next_permutation(order).found);
}

TEST(Turns, ASignalSavesAllAndTheyResumeExactly) {
  const Scratch scratch;
  const auto train = [&](const std::string& name, std::int64_t signal_at) {
    seed_everything(1);
    Probe actor;
    Probe critic;
    Trainer first(quiet({.default_root_dir = scratch / name / "actor", .max_steps = 5}));
    Trainer second(quiet({.default_root_dir = scratch / name / "critic", .max_steps = 5}));
    auto acting = first.start(actor, {.ckpt_path = "last"});
    auto judging = second.start(critic, {.ckpt_path = "last"});
    try {
      while (!judging.done()) {
        if (first.global_step() == signal_at) std::raise(SIGTERM);
        (first.global_step() > second.global_step() ? judging : acting).step(torch::rand({2, 1}));
      }
    } catch (const Interrupted&) {
      EXPECT_TRUE(acting.done() && judging.done());
      EXPECT_TRUE(std::filesystem::exists(scratch / name / "critic/checkpoints/interrupted.ckpt"));
      EXPECT_TRUE(std::filesystem::exists(scratch / name / "actor/checkpoints/interrupted.ckpt"));
    }
    acting.finish();
    judging.finish();
    return values(torch::cat({actor.layer->weight, critic.layer->weight}));
  };
  const std::vector<double> straight = train("straight", -1);
  EXPECT_NE(train("stopped", 2), straight);
  EXPECT_EQ(train("stopped", -1), straight);
}

TEST(BetweenSteps, ASignalAtTheStartOfAnEpochLosesNoBatch) {
  const Scratch scratch;
  Probe model;
  Trainer trainer(quiet({.default_root_dir = scratch.path(), .limit_train_batches = 1}));
  auto training = trainer.start(model);
  training.step(numbers(2));
  std::raise(SIGTERM);
  EXPECT_THROW(training.step(numbers(2)), Interrupted);
  EXPECT_EQ(trainer.global_step(), 2);
}

TEST(Turns, ACommunicatorNeedsMpi) { EXPECT_ERROR("Link the program with", Trainer(quiet({.communicator = 1}))); }

}  // namespace
}  // namespace fulgur::test
