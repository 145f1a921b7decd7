// A setting that differs on resume takes effect, is refused, or is named in a warning.
#include <rapidcheck.h>

#include "support/counting.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

class ChangedSettings : public InFolder {
 protected:
  using Make = std::function<Optimization(Counting&)>;

  /// Resumes from "last", with one step an epoch. Returns the rates, and leaves the messages in `said`.
  std::vector<double> rates(std::int64_t epochs, const Make& make, RestoreOptions restore = {}) {
    Counting model;
    std::vector<double> seen;
    model.optimization = [&] { return make(model); };
    model.loss = [&](auto&&...) {
      seen.push_back(model.context().optimizer().lr(0));
      return -model.w.sum();
    };
    said = stderr_of([&] {
      refusal = error_of([&] {
        Trainer(storing({.max_epochs = epochs}))
            .fit(model, numbers_loader(1), {.ckpt_path = "last", .restore = restore});
      });
    });
    return seen;
  }

  static Make sgd(const auto& scheduler, double lr = 1) {
    return [=](Counting& model) { return Optimization(optim::SGD({model.w}, {.lr = lr}), scheduler); };
  }

  static auto about(const std::vector<double>& expected) { return ::testing::Pointwise(DoubleNear(1e-4), expected); }

  std::string said;
  std::string refusal;
};

TEST_F(ChangedSettings, AScheduleGoesOnAtItsPositionUnderItsNewOptions) {
  using Schedule = std::function<Make(std::int64_t)>;
  const std::vector<Schedule> schedules{
      [](std::int64_t length) { return sgd(optim::CosineAnnealingLR({.T_max = length})); },
      [](std::int64_t length) {
        return sgd(optim::LinearLR({.end_factor = 0, .start_factor = 1, .total_iters = length}));
      },
      [](std::int64_t length) { return sgd(optim::StepLR({.step_size = length / 2})); },
      [](std::int64_t length) {
        return sgd(optim::OneCycleLR({.max_lr = 0.1 * static_cast<double>(length), .total_steps = length}));
      },
      [](std::int64_t length) {
        return sgd(optim::LambdaLR({.lr_lambda = [=](std::int64_t step) {
          return 1 - static_cast<double>(step) / static_cast<double>(length);
        }}));
      },
      [](std::int64_t length) -> Make {
        return [=](Counting& model) {
          return Optimization(optim::SGD({model.w}, {.lr = 1}), optim::ExponentialLR({.gamma = 0.9}))
              .add_scheduler(optim::CosineAnnealingLR({.T_max = length}));
        };
      }};
  for (const Schedule& schedule : schedules) {
    const std::vector<double> straight = rates(8, schedule(8));
    std::filesystem::remove_all(root / "fulgur_logs");
    rates(4, schedule(4));
    EXPECT_THAT(rates(8, schedule(8)), about({straight.begin() + 4, straight.end()}));
    EXPECT_THAT(said, AllOf(HasSubstr("the schedule or its base rate has changed"), Not(HasSubstr("goes on with lr"))));
    std::filesystem::remove_all(root / "fulgur_logs");
  }
}

TEST_F(ChangedSettings, AScheduleThatHadReachedZeroIsExtendedAlsoFromAFileThatDoesNotTell) {
  rates(4, sgd(optim::CosineAnnealingLR({.T_max = 4})));
  const auto file = root / "fulgur_logs/version_0/checkpoints/epoch=3-step=4.ckpt";
  State checkpoint = load_file(file);
  checkpoint["fulgur"]["training"].erase("scheduled_lrs");
  save_file(checkpoint, file);
  EXPECT_THAT(rates(8, sgd(optim::CosineAnnealingLR({.T_max = 8}))), about({0.5, 0.3087, 0.1464, 0.0381}));
}

TEST_F(ChangedSettings, AScheduleThatReadsThePositionHasNotChanged) {
  const auto fit = [&](const FitOptions& from) {
    Counting model;
    model.optimization = [&] {
      const auto factor = [&](std::int64_t) { return 1 / static_cast<double>(1 + model.context().global_step()); };
      return Optimization(optim::SGD({model.w}, {.lr = 1}), optim::LambdaLR({.lr_lambda = factor}));
    };
    model.loss = [&](auto&&...) {
      if (model.context().global_step() == 4) model.context().request_checkpoint(root / "within.ckpt");
      return -model.w.sum();
    };
    said = stderr_of([&] { Trainer(storing({.max_epochs = 3})).fit(model, numbers_loader(3), from); });
    return model.value();
  };
  const double straight = fit({});
  EXPECT_EQ(fit({.ckpt_path = root / "within.ckpt"}), straight);
  EXPECT_THAT(said, Not(HasSubstr("schedule")));
}

TEST_F(ChangedSettings, AGroupThatJoinedLateFollowsAnExtendedScheduleAndTheRecordsStayTrue) {
  struct Rate {
    double lr;
  };
  const auto late_rates = [&](std::int64_t epochs, double lr) {
    Counting model;
    const Tensor late = model.register_parameter("late", torch::zeros({1}));
    model.save_hyperparameters(Rate{lr});
    model.optimization = [&] { return sgd(optim::CosineAnnealingLR({.T_max = epochs}), lr)(model); };
    std::vector<double> seen;
    model.loss = [&](auto&&...) {
      optim::Optimizer& optimizer = model.context().optimizer();
      if (model.context().current_epoch() == 1) optimizer.add_param_group_with_lr({late}, 0.5);
      if (model.context().current_epoch() >= 4) seen.push_back(optimizer.lr(1));
      return -model.w.sum() - late.sum();
    };
    stderr_of([&] { Trainer(storing({.max_epochs = epochs})).fit(model, numbers_loader(1), {.ckpt_path = "last"}); });
    return seen;
  };
  const std::vector<double> straight = late_rates(8, 1);
  std::filesystem::remove_all(root / "fulgur_logs");
  late_rates(4, 1);
  EXPECT_THAT(late_rates(8, 0.25), about(straight));
  EXPECT_EQ(read_file(root / "fulgur_logs/version_0/hparams.yaml"), "lr: 0.25\n");
}

TEST_F(ChangedSettings, AGroupOfBatchesThatIsResizedStillGivesTheirMean) {
  for (const std::int64_t factor : {4, 1, 2, 8}) {
    Counting model;
    model.loss = [&](const Tensor&, const Step& step) {
      if (factor == 4 && step.batch_idx == 2) model.context().request_checkpoint(root / "within.ckpt");
      return -model.w.sum();
    };
    Trainer trainer(storing({.accumulate_grad_batches = factor, .max_steps = 1}));
    stderr_of([&] { trainer.fit(model, numbers_loader(20), {.ckpt_path = factor == 4 ? "" : root / "within.ckpt"}); });
    EXPECT_NEAR(model.value(), 1, 1e-6) << factor;
  }
}

TEST_F(ChangedSettings, TheEstimateAllowsForAnEarlierPlanOfAccumulation) {
  for (const std::int64_t epochs : {2, 4}) {
    Counting model;
    std::optional<std::int64_t> estimate;
    model.optimization = [&] {
      estimate = model.context().estimated_stepping_batches();
      return optim::SGD({model.w}, {.lr = 1});
    };
    Trainer trainer(storing({.max_epochs = epochs}));
    trainer.add<GradientAccumulationScheduler>({.scheduling = {{0, 1}, {1, epochs == 2 ? 1 : 4}}});
    stderr_of([&] { trainer.fit(model, numbers_loader(8), {.ckpt_path = "last"}); });
    EXPECT_EQ(estimate, trainer.global_step());
  }
}

TEST_F(ChangedSettings, AnotherBatchSizeStaysWithinTheLimit) {
  for (const std::int64_t batch_size : {1, 5}) {
    Counting model;
    std::vector<std::int64_t> seen;
    model.loss = [&](const Tensor& batch, const Step& step) {
      if (batch_size == 1 && step.batch_idx == 2) model.context().request_checkpoint(root / "within.ckpt");
      for (const Tensor& sample : batch.unbind()) seen.push_back(sample.item<std::int64_t>());
      return -model.w.sum();
    };
    Trainer trainer(storing({.limit_train_batches = 0.5, .max_epochs = 1}));
    stderr_of([&] {
      trainer.fit(model, DataLoader(torch::arange(20), {.batch_size = batch_size}),
                  {.ckpt_path = batch_size == 1 ? "" : root / "within.ckpt"});
    });
    if (batch_size == 5) EXPECT_THAT(seen, ElementsAre(3, 4, 5, 6, 7, 8, 9));
  }
}

TEST_F(ChangedSettings, AnotherSchedulerIsRefusedUnlessItIsToStartOver) {
  rates(4, sgd(optim::CosineAnnealingLR({.T_max = 4})));
  const Make decay = sgd(optim::ExponentialLR({.gamma = 0.5}));
  EXPECT_THAT(rates(6, decay), IsEmpty());
  EXPECT_THAT(refusal, HasSubstr("saved with CosineAnnealingLR, and configure_optimizers now returns ExponentialLR"));
  EXPECT_THAT(rates(6, decay, {.schedulers = false}), ElementsAre(1, 0.5));
}

TEST_F(ChangedSettings, ANewRateTakesEffectAndTheRunSaysSo) {
  const optim::ExponentialLR halving({.gamma = 0.5});
  rates(1, sgd(halving, 1));
  EXPECT_THAT(rates(2, sgd(halving, 8)), ElementsAre(4));
  EXPECT_THAT(said, HasSubstr("goes on with lr 8.0 rather than 1.0"));
  EXPECT_THAT(rates(3, sgd(halving, 8), {.optimizer_options = false}), ElementsAre(2));
  EXPECT_THAT(rates(4, sgd(halving, 8)), ElementsAre(1));
  EXPECT_THAT(said, Not(HasSubstr("rather than")));
  EXPECT_THAT(rates(5, sgd(halving, 32), {.optimizers = false}), ElementsAre(2));
}

TEST_F(ChangedSettings, ARateThatTrainingHasSetStaysUntilTheProgramsChanges) {
  const auto last_rate = [&](std::int64_t epochs, double lr) {
    Counting model;
    double seen = 0;
    model.optimization = [&] { return optim::SGD({model.w}, {.lr = lr}); };
    model.loss = [&](auto&&...) {
      if (epochs == 1) model.context().optimizer().set_lr(0, 0.25);
      seen = model.context().optimizer().lr(0);
      return -model.w.sum();
    };
    Trainer(storing({.max_epochs = epochs})).fit(model, numbers_loader(1), {.ckpt_path = "last"});
    return seen;
  };
  last_rate(1, 1);
  EXPECT_EQ(last_rate(2, 1), 0.25);
  EXPECT_EQ(last_rate(3, 2), 2);
}

TEST_F(ChangedSettings, OneCycleIsSteppedAfterEachStepByDefault) {
  Counting model;
  model.optimization = [&] { return sgd(optim::OneCycleLR({.max_lr = 1, .total_steps = 10}))(model); };
  std::set<double> seen;
  model.loss = [&](auto&&...) { return seen.insert(model.context().optimizer().lr(0)), -model.w.sum(); };
  Trainer(quiet({.max_epochs = 1})).fit(model, numbers_loader(10));
  EXPECT_EQ(seen.size(), 10);
}

struct RateAndNoise {
  float base_lr = 0.1F;
  double noise = 0.1;
};

TEST_F(ChangedSettings, TheRecordsStateWhatWasUsed) {
  const auto fit = [&](std::int64_t epochs, RateAndNoise settings) {
    Counting model;
    model.save_hyperparameters(settings);
    model.optimization = [&] { return optim::SGD({model.w}, {.lr = 4 * settings.base_lr}); };
    Trainer trainer(storing({.max_epochs = epochs}));
    said = stderr_of([&] { trainer.fit(model, numbers_loader(1), {.ckpt_path = "last"}); });
    trainer.validate(model, numbers_loader(1), {.verbose = false});
    trainer.save_checkpoint(model, root / "end.ckpt");
  };
  fit(1, {});
  fit(2, {.base_lr = 0.5F, .noise = 0.5});
  EXPECT_THAT(said, HasSubstr("noise was 0.1 and is 0.5"));
  EXPECT_EQ(read_file(root / "fulgur_logs/version_0/hparams.yaml"), "base_lr: 0.5\nnoise: 0.5\n");
  EXPECT_EQ(load_file(root / "end.ckpt").at("hyper_parameters").at("base_lr").as<double>(), 0.5);
}

TEST_F(ChangedSettings, ParametersThatChangedPlacesAreRefused) {
  for (const bool swapped : {false, true}) {
    Probe model;
    const std::vector<Tensor> both = model.parameters();
    model.optimization = [&] { return optim::Adam({both[swapped ? 1 : 0], both[swapped ? 0 : 1]}); };
    stderr_of([&] {
      refusal =
          error_of([&] { Trainer(storing({.max_epochs = 1})).fit(model, numbers_loader(1), {.ckpt_path = "last"}); });
    });
  }
  EXPECT_THAT(refusal, HasSubstr(R"(the parameter "layer.weight" where this one has "layer.bias")"));
}

TEST_F(ChangedSettings, PythonsAdamWIsNotTakenForAdam) {
  const Tensor weight = torch::zeros({1}).requires_grad_();
  State saved = optim::AdamW({weight}).state_dict();
  saved["param_groups"].get_if<State::List>()->front()["decoupled_weight_decay"] = true;
  optim::AdamW({weight}).load_state_dict(saved);
  EXPECT_ERROR("Use AdamW", optim::Adam({weight}).load_state_dict(saved));
}

// The gradient of each sample goes into a weight of its own, which shows that none is dropped on the way.
TEST_F(ChangedSettings, AnotherBatchSizeOrAccumulationSkipsAndRepeatsNoSample) {
  const auto pick = [](int from, int to) { return *rc::gen::resize(100, rc::gen::inRange(from, to + 1)); };
  const auto property = [&] {
    const Scratch folder;
    const std::int64_t samples = pick(5, 24);
    const bool is_stream = pick(0, 3) == 0;
    Tensor times;
    std::int64_t steps = 0;
    std::optional<std::int64_t> estimate;
    for (int start = 0; start < 3; ++start) {
      Counting model;
      model.w.set_data(torch::zeros({samples}));
      const std::int64_t group = pick(1, 3);
      model.loss = [&](const Tensor& batch, const Step&) {
        return -model.w.index_select(0, batch.flatten().to(torch::kLong)).sum();
      };
      model.optimization = [&] {
        estimate = model.context().estimated_stepping_batches();
        return optim::SGD({model.w}, {.lr = 1});
      };
      Trainer trainer(quiet({.accumulate_grad_batches = group, .max_epochs = 2}));
      const std::filesystem::path file = folder / c10::str(start, ".ckpt");
      trainer.add<LambdaCallback>(
          {.on_before_optimizer_step =
               [&](Context&, const Event&) {
                 // The samples of one step must count alike, whatever they are divided by.
                 const Tensor& gradient = model.w.grad();
                 gradient.div_(gradient.abs().where(gradient != 0, 1).min());
               },
           .on_train_batch_end =
               [&, left = pick(1, 4)](Context& context, const Event&) mutable {
                 if (left-- > 0) context.request_checkpoint(file);
               },
           .on_train_start = [&](Context& context, const Event&) { context.request_checkpoint(file); }});
      const DataLoaderOptions options{.batch_size = pick(1, 7), .shuffle = !is_stream};
      const FitOptions from{.ckpt_path = start == 0 ? "" : folder / c10::str(start - 1, ".ckpt")};
      stderr_of([&] {
        trainer.fit(model, is_stream ? DataLoader(Counter(samples), options) : DataLoader(numbers(samples), options),
                    from);
      });
      times = model.w.detach().cpu();
      steps = trainer.global_step();
    }
    RC_ASSERT(times.allclose(torch::full({samples}, 2.0)));
    RC_ASSERT(is_stream || estimate == steps);
  };
  EXPECT_TRUE(rc::check(property));
}

}  // namespace
}  // namespace fulgur::test
