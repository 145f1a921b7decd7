// Resuming within one process, for each kind of state. tests/programs/test_resume.py does it with fresh processes.

#include <csignal>

#include "support/models.h"

namespace fulgur::test {
namespace {

namespace fs = std::filesystem;
using torch::Tensor;

std::vector<double> weights_of(const Probe& model) {
  return values(torch::nn::utils::parameters_to_vector(model.parameters()));
}

class Resume : public ::testing::Test {
 protected:
  using Fit = std::function<void(Probe&, Trainer&, const FitOptions&)>;

  TrainerOptions in_root(TrainerOptions options) const {
    options.default_root_dir = root.path();
    return quiet(options);
  }

  /// Checks that `fit` ends alike from a checkpoint after each batch. Returns what the resumed runs said.
  std::string expect_exact(const TrainerOptions& options, const Fit& fit) {
    std::vector<fs::path> saved;
    const auto run = [&](const fs::path& from) {
      seed_everything(1);
      Probe model;
      Trainer trainer(in_root(options));
      trainer.add<LambdaCallback>({.on_train_batch_end = [&](Context& context, const Event&) {
        if (from.empty()) context.request_checkpoint(saved.emplace_back(root / c10::str(saved.size(), ".ckpt")));
      }});
      fit(model, trainer, {.ckpt_path = from});
      return std::tuple(weights_of(model), trainer.callback_metrics(), trainer.global_step());
    };
    const auto straight = run({});
    EXPECT_GT(saved.size(), 2);
    return stderr_of([&] {
      for (const fs::path& file : saved) EXPECT_EQ(run(file), straight) << file;
    });
  }

  static DataLoader<Tensor> shuffled() { return {numbers(6) / 6, {.batch_size = 2, .shuffle = true}}; }

  Scratch root;
};

TEST_F(Resume, AMetricThatIsLoggedOnlyAtTheEpochsEnd) {
  const std::string said = expect_exact({.max_epochs = 2}, [](Probe& model, Trainer& trainer, const FitOptions& from) {
    metrics::MSE error;
    model.in_training = [&](const Tensor& batch, const Step&) { error.update(model.layer(batch), batch); };
    trainer.add<LambdaCallback>(
        {.on_train_epoch_end = [&](Context& context, const Event&) { context.log("error", error); }});
    trainer.fit(model, shuffled(), from);
  });
  EXPECT_THAT(said, Not(HasSubstr("warning")));
}

TEST_F(Resume, EveryOptimizerAndScheduler) {
  using Params = std::vector<Tensor>;
  const ScheduleOptions each_step{.interval = Interval::Step};
  const std::vector<std::function<Optimization(Params)>> kinds{
      [&](const Params& p) {
        return Optimization(optim::SGD(p, {.momentum = 0.9}), optim::OneCycleLR({.max_lr = 0.1, .total_steps = 6}),
                            each_step);
      },
      [&](const Params& p) {
        return Optimization(optim::Adam(p, {.amsgrad = true}),
                            optim::CosineAnnealingWarmRestarts({.T_0 = 2, .T_mult = 2}), each_step);
      },
      [&](const Params& p) {
        return Optimization(optim::RMSprop(p, {.centered = true}),
                            optim::ReduceLROnPlateau({.cooldown = 1, .patience = 1}),
                            {.interval = Interval::Step, .monitor = "flat"});
      },
      [&](const Params& p) {
        return Optimization(
            optim::Adagrad(p),
            optim::SequentialLR(
                {.milestones = {2}, .schedulers = {optim::LinearLR(), optim::CosineAnnealingLR({.T_max = 4})}}),
            each_step);
      },
      [&](const Params& p) {
        return Optimization(optim::Adapter(std::make_shared<torch::optim::AdamW>(p)),
                            optim::ExponentialLR({.gamma = 0.5}));
      },
      [&](const Params& p) {
        return optim::Adapter(std::make_shared<torch::optim::LBFGS>(p, torch::optim::LBFGSOptions(0.1).max_iter(2)));
      }};
  for (const auto& kind : kinds) {
    expect_exact({.max_epochs = 2}, [&](Probe& model, Trainer& trainer, const FitOptions& options) {
      model.optimization = [&] { return kind(model.parameters()); };
      model.in_training = [&](auto&&...) { model.log("flat", 1); };
      trainer.fit(model, shuffled(), options);
    });
  }
}

TEST_F(Resume, AManualModuleThatAccumulates) {
  expect_exact({.max_epochs = 2}, [](Probe& model, Trainer& trainer, const FitOptions& options) {
    model.manual = true;
    model.in_training = [&](const Tensor& batch, const Step& step) {
      model.manual_backward(model.loss_on(batch));
      if (step.batch_idx != 1) return;
      model.context().optimizer().step();
      model.context().optimizer().zero_grad();
    };
    trainer.fit(model, shuffled(), options);
  });
}

TEST_F(Resume, WhatHooksChangedAndDrewOnce) {
  expect_exact({.max_epochs = 3}, [](Probe& model, Trainer& trainer, const FitOptions& options) {
    model.layer->bias.requires_grad_(false);
    model.in_training = [&](auto&&...) {
      model.log("sum", torch::rand({}) + model.layer->is_training(), {.on_epoch = true});
    };
    trainer.add<GradientAccumulationScheduler>({.scheduling = {{1, 2}}});
    const auto thaw = [&](Context& context, const Event&) {
      if (context.current_epoch() != 1) return;
      model.layer->bias.requires_grad_(true);
      model.layer->eval();
    };
    trainer.add<LambdaCallback>({.on_train_epoch_start = thaw, .on_train_start = [](Context& context, const Event&) {
                                   context.log("drawn", torch::rand({}), {.reduce_fx = Reduce::Sum});
                                 }});
    trainer.fit(model, shuffled(), options);
  });
}

/// Never starts over, like a simulator.
struct Walk : Stream<Tensor> {
  std::optional<Tensor> next() override {
    if (++place % 4 == 0) return std::nullopt;
    return torch::full({1}, std::sin(place));
  }
  State state_dict() const override { return place; }
  void load_state_dict(const State& state) override { place = state.as<int>(); }

  int place = 0;
};

TEST_F(Resume, AStreamThatSavesItsPosition) {
  for (const std::int64_t workers : {0, 1}) {
    const std::string said =
        expect_exact({.max_epochs = 3}, [&](Probe& model, Trainer& trainer, const FitOptions& options) {
          trainer.fit(model, DataLoader(Walk(), {.num_workers = workers}), options);
        });
    EXPECT_THAT(said, Not(HasSubstr("warning")));
  }
}

TEST_F(Resume, AStreamThatDoesNotSaysSo) {
  const std::string said =
      expect_exact({.max_epochs = 2}, [](Probe& model, Trainer& trainer, const FitOptions& options) {
        trainer.fit(model, DataLoader(Counter(3), {}), options);
      });
  EXPECT_THAT(said, HasSubstr("a stream that saves no position"));
}

struct Curriculum : DataModule<Tensor> {
  DataLoader<Tensor> train_dataloader() override { return numbers_loader(context().current_epoch() + 2); }
  State state_dict() const override { return visits; }
  void load_state_dict(const State& state) override { visits = state.as<int>(); }

  int visits = 0;
};

TEST_F(Resume, ADataModuleThatReloads) {
  expect_exact({.max_epochs = 4, .reload_dataloaders_every_n_epochs = 2},
               [](Probe& model, Trainer& trainer, const FitOptions& options) {
                 Curriculum data;
                 model.in_training = [&](auto&&...) { model.log("visits", ++data.visits); };
                 trainer.fit(model, data, options);
               });
}

TEST_F(Resume, AnEpochSeesEachSampleOnceAlsoWhenMaxStepsCutItShort) {
  std::vector<double> seen;
  const auto fit = [&](std::int64_t max_steps, const fs::path& from) {
    Probe model;
    model.in_training = [&](const Tensor& batch, const Step&) {
      std::ranges::copy(values(batch), std::back_inserter(seen));
      model.log("mean", batch.mean(), {.on_epoch = true, .on_step = false});
    };
    Trainer trainer(in_root({.max_epochs = 1, .max_steps = max_steps}));
    trainer.fit(model, DataLoader(numbers(64), {.batch_size = 8, .shuffle = true}), {.ckpt_path = from});
    trainer.save_checkpoint(model, root / "end.ckpt");
    return trainer.callback_metrics().at("mean");
  };
  fit(3, {});
  EXPECT_EQ(fit(-1, root / "end.ckpt"), 31.5);
  EXPECT_THAT(seen, ::testing::UnorderedElementsAreArray(values(numbers(64))));
}

TEST_F(Resume, ARunThatStoppedEarlyStaysStoppedUnlessGivenMorePatience) {
  const auto epochs_with = [&](std::int64_t patience) {
    Scored model({1, 2, 3, 4, 5});
    Trainer trainer(in_root({.max_epochs = 5}));
    trainer.add<EarlyStopping>({.monitor = "score", .patience = patience});
    trainer.add<ModelCheckpoint>();
    trainer.fit(model, numbers_loader(1), {.ckpt_path = "last"});
    return trainer.current_epoch();
  };
  EXPECT_THAT(stderr_of([&] { EXPECT_EQ(epochs_with(1), 2); }), HasSubstr("starts afresh"));
  EXPECT_THAT(stderr_of([&] { EXPECT_EQ(epochs_with(1), 2); }), HasSubstr("had stopped on request"));
  EXPECT_EQ(epochs_with(3), 4);
}

class ResumeFiles : public Resume {
 protected:
  std::int64_t fit(const fs::path& where, std::int64_t max_epochs, const fs::path& from, std::int64_t keep = -1) {
    Probe model;
    std::int64_t steps = 0;
    model.in_training = [&](auto&&...) { model.log("at", model.context().global_step() + 0 * ++steps); };
    Trainer trainer(quiet({.log_every_n_steps = 1, .max_epochs = max_epochs}));
    trainer.add<CSVLogger>({.name = "", .save_dir = root / where});
    trainer.add<ModelCheckpoint>({.filename = "{step}", .save_top_k = keep});
    said = stderr_of([&] { trainer.fit(model, numbers_loader(1), {.ckpt_path = from}); });
    return steps;
  }

  fs::path step(int number, const fs::path& where = "a") const {
    return root / where / c10::str("version_0/checkpoints/step=", number, ".ckpt");
  }

  std::string said;
};

TEST_F(ResumeFiles, LastPassesOverDamagedFilesAndKeepsTheRowsThatItDrops) {
  fit("a", 3, "last");
  fs::resize_file(step(3), 100);
  EXPECT_EQ(fit("a", 4, "last"), 2);
  EXPECT_THAT(said, AllOf(HasSubstr("step=3.ckpt\": it is truncated"), HasSubstr("resuming from")));
  EXPECT_EQ(read_file(root / "a/version_0/metrics.csv"), "at,epoch,step\n0,0,0\n1,1,1\n2,2,2\n3,3,3\n");
  EXPECT_EQ(read_file(root / "a/version_0/metrics.superseded_0.csv"), "at,epoch,step\n0,0,0\n1,1,1\n2,2,2\n");
  EXPECT_FALSE(fs::exists(root / "a/version_1"));
}

TEST_F(ResumeFiles, ARunThatWasMovedGoesOnInItsNewPlace) {
  fit("a", 1, "last", 1);
  fs::rename(root / "a", root / "b");
  EXPECT_EQ(fit("b", 2, "last", 1), 1);
  EXPECT_EQ(read_file(root / "b/version_0/metrics.csv"), "at,epoch,step\n0,0,0\n1,1,1\n");
  EXPECT_TRUE(fs::exists(step(2, "b")));
  EXPECT_FALSE(fs::exists(step(1, "b")));
}

TEST_F(ResumeFiles, AFileThatWasNamedIsNeverDeletedAndAnotherRunsLogIsLeftAlone) {
  fit("a", 1, {}, 1);
  fit("a", 2, step(1), 1);
  EXPECT_TRUE(fs::exists(step(1)));
  write_file(root / "b/version_0/metrics.csv", "other,step\n5,0\n6,1\n");
  fit("b", 2, step(1), 1);
  EXPECT_EQ(read_file(root / "b/version_0/metrics.csv"), "other,step\n5,0\n6,1\n");
  EXPECT_EQ(read_file(root / "b/version_1/metrics.csv"), "at,epoch,step\n1,1,1\n");
}

TEST_F(ResumeFiles, ANewerFormatIsRefusedAndNotPassedOver) {
  fit("a", 2, {});
  State state = load_file(step(2));
  state["fulgur"]["format"] = 4;
  save_file(state, step(2));
  Probe model;
  Trainer trainer(quiet({.max_epochs = 3}));
  trainer.add<ModelCheckpoint>({.dirpath = step(2).parent_path()});
  EXPECT_ERROR("step=2.ckpt\": it has checkpoint format 4",
               trainer.fit(model, numbers_loader(1), {.ckpt_path = "last"}));
}

TEST_F(ResumeFiles, AnotherOptimizerIsRefused) {
  fit("a", 1, {});
  Probe model;
  model.optimization = [&] { return optim::Adam(model.parameters()); };
  EXPECT_ERROR("saved with SGD, and configure_optimizers now returns Adam",
               Trainer(quiet({.max_epochs = 2})).fit(model, numbers_loader(1), {.ckpt_path = step(1)}));
}

enum class Activation { Relu, Gelu };

struct WideOptions {
  Activation activation = Activation::Relu;
  std::optional<std::vector<float>> rates{};
  int width = 1;
};

struct Wide : Probe {
  using Options = WideOptions;

  explicit Wide(const Options& given) : options(given) {
    save_hyperparameters(given);
    register_parameter("wide", torch::randn({given.width}));
  }
  void on_save_checkpoint(Context&, const Event& event) override { (*event.checkpoint)["note"] = note; }
  void on_load_checkpoint(Context&, const Event& event) override {
    note = event.checkpoint->at("note").as<std::string>();
  }

  Options options;
  std::string note;
};

TEST_F(Resume, LoadFromCheckpointRestoresHyperparametersWeightsAndOwnEntries) {
  Wide model({.activation = Activation::Gelu, .rates = std::vector{0.1F}, .width = 5});
  model.note = "mine";
  Trainer(quiet()).save_checkpoint(model, root / "wide.ckpt");
  const auto loaded = load_from_checkpoint<Wide>(root / "wide.ckpt");
  EXPECT_EQ(loaded->hparams(), model.hparams());
  EXPECT_EQ(loaded->options.rates, model.options.rates);
  EXPECT_EQ(weights_of(*loaded), weights_of(model));
  EXPECT_EQ(loaded->note, "mine");

  State state = load_file(root / "wide.ckpt");
  state["hyper_parameters"]["activation"] = "swish";
  save_file(state, root / "wide.ckpt");
  EXPECT_ERROR(R"(hyper_parameters.activation is "swish", but must be one of Relu, Gelu)",
               load_from_checkpoint<Wide>(root / "wide.ckpt"));
}

TEST_F(Resume, ASignalStopsTheRunAndTheProgramsOwnHandlerComesBack) {
  static volatile std::sig_atomic_t own_calls = 0;
  const auto earlier = std::signal(SIGTERM, [](int) { own_calls = own_calls + 1; });
  Probe model;
  model.in_training = [](auto&&...) { std::raise(SIGTERM); };
  Trainer trainer(in_root({.max_epochs = 1}));
  const auto logger = trainer.add<MemoryLogger>();
  EXPECT_THAT([&] { trainer.fit(model, numbers_loader(3)); },
              ::testing::Throws<Interrupted>(
                  ::testing::Property(&Interrupted::ckpt_path, root / "checkpoints/interrupted.ckpt")));
  EXPECT_EQ(trainer.global_step(), 1);
  EXPECT_THAT(logger->endings, ElementsAre(Status::Interrupted));
  EXPECT_EQ(own_calls, 1);
  Trainer(in_root({.handle_signals = false, .max_epochs = 1})).fit(model, numbers_loader(3));
  EXPECT_EQ(own_calls, 1 + 3);
  std::signal(SIGTERM, earlier);
}

}  // namespace
}  // namespace fulgur::test
