// What a checkpoint holds, and starting from a part of it.
#include "support/backbone.h"
#include "support/counting.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

using CheckpointContents = InFolder;

TEST_F(CheckpointContents, HasTensorsThatTheModuleNeverRegisteredWithTheirGradients) {
  const auto fit = [&](const std::filesystem::path& from) {
    Counting model;
    Tensor loose;
    model.optimization = [&] {
      loose = torch::zeros_like(model.w).requires_grad_();
      return optim::SGD({model.w, loose}, {.lr = 1});
    };
    model.loss = [&](auto&&...) {
      if (model.context().global_step() == 1) model.context().request_checkpoint(root / "mid.ckpt");
      return -(model.w + loose).sum();
    };
    stderr_of([&] {
      Trainer(quiet({.accumulate_grad_batches = 4, .max_epochs = 2}))
          .fit(model, numbers_loader(5), {.ckpt_path = from});
    });
    return loose.item<double>();
  };
  EXPECT_EQ(fit({}), 2.5);
  EXPECT_EQ(fit(root / "mid.ckpt"), 2.5);
}

TEST_F(CheckpointContents, HasGroupsThatHooksAdded) {
  expect_exact_resumption(root.path(), {.max_epochs = 3}, [](Trainer& trainer) {
    const auto backbone = [](Context& context) { return context.module().named_children()["backbone"]->parameters(); };
    trainer.add<LambdaCallback>({.on_train_epoch_start =
                                     [=](Context& context, const Event&) {
                                       if (context.current_epoch() != 1) return;
                                       for (const Tensor& parameter : backbone(context))
                                         parameter.set_requires_grad(true);
                                       context.optimizer().add_param_group_with_lr(backbone(context), 0.01);
                                     },
                                 .setup =
                                     [=](Context& context, const Event&) {
                                       for (const Tensor& parameter : backbone(context))
                                         parameter.set_requires_grad(false);
                                     }});
  });
}

TEST_F(CheckpointContents, IsSavedAtOnceBetweenTwoSteps) {
  Counting model;
  Trainer trainer(quiet({.max_steps = 4}));
  auto training = trainer.start(model);
  training.step(numbers(1));
  training.step(numbers(1));
  trainer.save_checkpoint(model, root / "now.ckpt");
  EXPECT_EQ(saved_w("now.ckpt"), 2);
  training.finish();

  Counting resumed;
  Trainer later(quiet({.max_steps = 4}));
  stderr_of([&] {
    auto rest = later.start(resumed, {.ckpt_path = root / "now.ckpt"});
    while (!rest.done()) rest.step(numbers(1));
    rest.finish();
  });
  EXPECT_EQ(resumed.value(), 4);
}

TEST_F(CheckpointContents, WeightsStartANewRunThatLastThenResumes) {
  Counting first;
  Trainer trainer(quiet({.max_epochs = 5}));
  trainer.fit(first, numbers_loader(1));
  trainer.save_checkpoint(first, root / "first.ckpt");
  save_file(state_dict(first), root / "first.safetensors");
  const auto fit = [&](std::int64_t epochs, const FitOptions& from) {
    Counting model;
    model.optimization = [&] { return optim::SGD({model.w}, {.lr = 10}); };
    stderr_of([&] { Trainer(storing({.max_epochs = epochs})).fit(model, numbers_loader(1), from); });
    return model.value();
  };
  EXPECT_EQ(fit(1, {.ckpt_path = "last", .weights_path = root / "first.safetensors"}), 15);
  EXPECT_EQ(fit(2, {.ckpt_path = "last", .weights_path = root / "first.safetensors"}), 25);
  EXPECT_EQ(fit(1, {.weights_path = root / "first.ckpt"}), 15);
  EXPECT_EQ(fit(1, {.ckpt_path = root / "first.ckpt", .restore = {.position = false}}), 15);
  EXPECT_EQ(fit(6, {.ckpt_path = root / "first.ckpt", .restore = {.optimizers = false}}), 15);
}

TEST_F(CheckpointContents, CallbacksCanStartAnew) {
  const auto epochs_with = [&](RestoreOptions restore) {
    Counting model;
    Trainer trainer(storing({.max_epochs = 9}));
    trainer.add<EarlyStopping>({.monitor = "val", .patience = 1});
    stderr_of(
        [&] { trainer.fit(model, numbers_loader(1), numbers_loader(1), {.ckpt_path = "last", .restore = restore}); });
    return trainer.current_epoch();
  };
  EXPECT_EQ(epochs_with({}), 2);
  EXPECT_EQ(epochs_with({}), 2);
  EXPECT_EQ(epochs_with({.callbacks = false}), 4);
}

TEST_F(CheckpointContents, NeedNotFitTheModuleUnlessStrict) {
  Counting saved;
  saved.register_buffer("old", torch::ones({1}));
  Trainer trainer(quiet({.max_epochs = 3}));
  trainer.fit(saved, numbers_loader(1));
  trainer.save_checkpoint(saved, root / "saved.ckpt");
  Counting model;
  model.register_buffer("new", torch::ones({1}));
  EXPECT_ERROR("set strict to false",
               Trainer(quiet()).validate(model, numbers_loader(1), {.ckpt_path = root / "saved.ckpt"}));
  const std::string said = stderr_of([&] {
    Trainer(quiet({.max_epochs = 4}))
        .fit(model, numbers_loader(1), {.ckpt_path = root / "saved.ckpt", .strict = false});
  });
  EXPECT_THAT(said, AllOf(HasSubstr("stay as they are: new."), HasSubstr(": old.")));
  EXPECT_EQ(model.value(), 4);
}

TEST_F(CheckpointContents, WithTrainedParametersOnlyResumesOnTheSameBase) {
  const auto fit = [&](int seed, std::int64_t epochs, const FitOptions& from) {
    seed_everything(seed);
    Backboned model;
    for (const Tensor& parameter : model.first->parameters()) parameter.set_requires_grad(false);
    // A parameter that was trained and is then frozen has to be saved.
    model.in_training = [&](auto&&...) { model.head->bias.set_requires_grad(model.context().global_step() < 1); };
    seed_everything(1);
    Trainer trainer(storing({.max_epochs = epochs}));
    trainer.add<WeightAveraging>();
    trainer.add<ModelCheckpoint>({.filename = "{epoch}", .save_trained_only = true});
    std::string error;
    stderr_of([&] { error = error_of([&] { trainer.fit(model, waves(), from); }); });
    if (seed == 1) save_file(state_dict(model), root / "base.pt");
    return std::pair(contents(model), error);
  };
  const auto straight = fit(1, 3, {});
  fit(1, 1, {});
  const State saved = load_file(root / "fulgur_logs/version_1/checkpoints/epoch=0.ckpt");
  for (const char* weights : {"state_dict", "current_model_state"}) {
    EXPECT_EQ(saved.at(weights).find("backbone.0.weight"), nullptr);
    EXPECT_NE(saved.at(weights).find("head.bias"), nullptr);
  }
  EXPECT_THAT(fit(2, 2, {.ckpt_path = "last"}).second, HasSubstr("are not those that it was trained with"));
  fit(2, 2, {.ckpt_path = "last", .weights_path = root / "base.pt"});
  EXPECT_EQ(fit(1, 3, {.ckpt_path = "last"}), straight);
}

struct ScaledOptions {
  double scale = 1;
  int width = 1;
};

struct Scaled : Counting {
  using Options = ScaledOptions;
  explicit Scaled(const Options& options) { save_hyperparameters(options); }
};

TEST_F(CheckpointContents, HasAFrozenParameterThatWasWrittenThroughData) {
  Counting model;
  const torch::Tensor teacher = model.register_parameter("teacher", torch::ones({3}), /*requires_grad=*/false);
  model.register_parameter("base", torch::ones({3}), /*requires_grad=*/false);
  model.loss = [&](auto&&...) {
    teacher.data().add_(1e-4);
    return -model.w.sum();
  };
  Trainer trainer(storing({.max_epochs = 1}));
  trainer.fit(model, numbers_loader(1));
  trainer.save_checkpoint(model, root / "small.ckpt", {.trained_only = true});
  const State weights = load_file(root / "small.ckpt").at("state_dict");
  EXPECT_NE(weights.find("teacher"), nullptr);
  EXPECT_EQ(weights.find("base"), nullptr);
}

TEST_F(CheckpointContents, HyperparametersCanBeOverridden) {
  Scaled model({.scale = 2, .width = 3});
  Trainer(quiet()).save_checkpoint(model, root / "scaled.ckpt");
  const auto loaded =
      load_from_checkpoint<Scaled>(root / "scaled.ckpt", [](ScaledOptions& saved) { saved.scale *= 2; });
  EXPECT_EQ(loaded->hparams(), Scaled({.scale = 4, .width = 3}).hparams());
}

TEST(TiedWeights, MustHaveOneValue) {
  torch::nn::Module module;
  module.register_parameter("output", module.register_parameter("embedding", torch::zeros({2})));
  const auto load = [&](float second) {
    load_state_dict(module,
                    State::Dict{{"embedding", torch::tensor({NAN, 1.F})}, {"output", torch::tensor({NAN, second})}});
  };
  load(1);
  EXPECT_ERROR("embedding and output are one tensor in the module, and have different values", load(2));
}

TEST_F(CheckpointContents, ThatCouldNotBeSavedIsRefusedBeforeTraining) {
  Counting model;
  model.register_buffer("nothing", torch::empty({1}, torch::kMeta));
  Trainer trainer(storing({.accelerator = "cpu", .max_epochs = 1}));
  EXPECT_ANY_THROW(trainer.fit(model, numbers_loader(1)));
  EXPECT_EQ(trainer.global_step(), 0);

  Counting many;
  for (int i = 0; i < 126'000; ++i) many.register_parameter(std::to_string(i), torch::empty({0}));
  EXPECT_ERROR("the limit is 1000000", trainer.fit(many, numbers_loader(1)));
  EXPECT_EQ(trainer.global_step(), 0);
}

TEST_F(CheckpointContents, MayHaveAHundredThousandTensors) {
  const Tensor all = torch::arange(100'000);
  const std::vector<Tensor> parts = all.split(1);
  save_file(State::List(parts.begin(), parts.end()), root / "many.pt");
  EXPECT_EQ(load_file(root / "many.pt").items().back().as<Tensor>().item<int>(), 99'999);
}

}  // namespace
}  // namespace fulgur::test
