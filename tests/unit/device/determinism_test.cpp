#include "support/models.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

// Neither op has a deterministic kernel on the CPU.
void put() { torch::zeros({2}).put_(torch::tensor({0, 0}), torch::ones({2})); }
void unpool() { torch::max_unpool2d(torch::ones({1, 1, 1}), torch::zeros({1, 1, 1}, torch::kLong), {2, 2}); }

std::string flags() {
  const at::Context& torch = at::globalContext();
  const char* workspace = std::getenv("CUBLAS_WORKSPACE_CONFIG");
  return c10::str("algorithms=", torch.deterministicAlgorithms(), " warn=", torch.deterministicAlgorithmsWarnOnly(),
                  " cudnn=", torch.deterministicCuDNN(), " onednn=", torch.deterministicMkldnn(),
                  " benchmark=", torch.benchmarkCuDNN(), " workspace=", workspace ? workspace : "unset");
}

std::string flags_during(const TrainerOptions& options) {
  const std::string before = flags();
  std::string during;
  Probe model;
  model.in_evaluation = [&](auto&&...) { during = flags(); };
  Trainer(quiet(options)).validate(model, numbers_loader(1));
  EXPECT_EQ(flags(), before);
  return during;
}

TEST(Determinism, EachModeSetsItsFlagsAndRestoresThem) {
  ::unsetenv("CUBLAS_WORKSPACE_CONFIG");
  at::globalContext().setBenchmarkCuDNN(true);
  at::globalContext().setDeterministicAlgorithms(true, true);
  EXPECT_EQ(flags_during({}), "algorithms=1 warn=1 cudnn=0 onednn=0 benchmark=1 workspace=unset");
  EXPECT_EQ(flags_during({.benchmark = false}), "algorithms=1 warn=1 cudnn=0 onednn=0 benchmark=0 workspace=unset");
  EXPECT_EQ(flags_during({.deterministic = Deterministic::Off}),
            "algorithms=0 warn=0 cudnn=0 onednn=0 benchmark=1 workspace=unset");
  EXPECT_EQ(flags_during({.deterministic = Deterministic::Warn}),
            "algorithms=1 warn=1 cudnn=1 onednn=1 benchmark=0 workspace=:4096:8");
  ::setenv("CUBLAS_WORKSPACE_CONFIG", ":0:0", 1);
  EXPECT_EQ(flags_during({.deterministic = Deterministic::Strict}),
            "algorithms=1 warn=0 cudnn=1 onednn=1 benchmark=0 workspace=:4096:8");
  ::unsetenv("CUBLAS_WORKSPACE_CONFIG");
  at::globalContext().setBenchmarkCuDNN(false);
  at::globalContext().setDeterministicAlgorithms(false, false);
}

TEST(Determinism, AnExplicitBenchmarkStaysOnWithAWarning) {
  const std::string warning = stderr_of([] {
    EXPECT_THAT(flags_during({.benchmark = true, .deterministic = Deterministic::Strict}), HasSubstr("benchmark=1"));
  });
  EXPECT_THAT(warning, HasSubstr("Leave benchmark unset"));
}

TEST(Determinism, StrictNamesOpHookAndStep) {
  const std::string before = flags();
  Probe model;
  model.in_training = [&](auto&&...) {
    if (model.context().global_step() == 3) put();
  };
  Trainer trainer(quiet({.deterministic = Deterministic::Strict, .max_epochs = 2}));
  EXPECT_THAT(error_of([&] { trainer.fit(model, numbers_loader(2)); }),
              AllOf(HasSubstr("put_ has no deterministic"), HasSubstr("training_step at step 3 (epoch 1, batch 1)"),
                    HasSubstr("Deterministic::Warn")));
  EXPECT_EQ(flags(), before);
}

TEST(Determinism, WarnNamesEachOpOnceAlsoFromWorkersAndPassesOtherWarningsOn) {
  Probe model;
  model.in_training = [](auto&&...) { put(); };
  const Generated<> data(5, [](const Draw& draw) {
    unpool();
    if (draw.index == 0 && draw.epoch == 0) {
      TORCH_WARN("something else");
    }
    return torch::ones({1});
  });
  Trainer trainer(quiet({.deterministic = Deterministic::Warn, .max_epochs = 2}));
  const std::string output = stderr_of([&] { trainer.fit(model, DataLoader(data, {.num_workers = 2})); });
  EXPECT_EQ(trainer.global_step(), 10);
  EXPECT_EQ(std::ranges::count(output, '\n'), 3) << output;
  EXPECT_THAT(output, AllOf(HasSubstr("put_ has no"), HasSubstr("max_unpooling2d"), HasSubstr("something else")));
}

struct Noisy : Probe {
  Loss training_step(const Tensor& batch, const Step&) override { return loss_on(torch::dropout(batch, 0.5, true)); }
  void validation_step(const Tensor&, const Step&) override { torch::rand({5}); }
};

std::vector<double> weights_after(std::uint64_t seed, TrainerOptions options, std::int64_t workers = 0) {
  seed_everything(seed);
  Noisy model;
  options.max_epochs = 2;
  Trainer(quiet(options))
      .fit(model, DataLoader(numbers(12), {.batch_size = 3, .num_workers = workers, .shuffle = true}),
           numbers_loader(3));
  return values(torch::nn::utils::parameters_to_vector(model.parameters()));
}

TEST(Seeding, TheSeedDecidesTheBitsWhateverValidationAndWorkersDo) {
  const auto reference = weights_after(1, {});
  EXPECT_EQ(weights_after(1, {.num_sanity_val_steps = 0, .val_check_interval = 1}, 2), reference);
  EXPECT_NE(weights_after(2, {}), reference);
}

TEST(Precision, DoubleConvertsFloatsAndLeavesCountersAlone) {
  Probe model;
  const torch::nn::BatchNorm1d norm = model.register_module("norm", torch::nn::BatchNorm1d(1));
  std::vector<torch::Dtype> seen;
  model.in_training = [&](const Tensor& batch, const Step&) {
    seen = {batch.scalar_type(), torch::ones({1}).scalar_type()};
  };
  Trainer(quiet({.max_steps = 1, .precision = Precision::True64})).fit(model, numbers_loader(1));
  EXPECT_THAT(seen, ElementsAre(torch::kDouble, torch::kDouble));
  EXPECT_EQ(norm->running_mean.scalar_type(), torch::kDouble);
  EXPECT_EQ(norm->num_batches_tracked.scalar_type(), torch::kLong);
  EXPECT_EQ(torch::ones({1}).scalar_type(), torch::kFloat);
}

}  // namespace
}  // namespace fulgur::test
