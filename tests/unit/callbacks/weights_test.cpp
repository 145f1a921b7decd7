// The callbacks that change weights.

#include "support/backbone.h"

namespace fulgur::test {
namespace {

using torch::Tensor;

class Weights : public ::testing::Test {
 protected:
  void SetUp() override { seed_everything(1); }

  /// Keeps the head's weight after each step.
  void record_steps(Trainer& trainer) {
    trainer.add<LambdaCallback>({.on_train_batch_end = [&](Context&, const Event&) {
      steps.push_back(model.head->weight.detach().clone().cpu());
    }});
  }

  Scratch root;
  Backboned model;
  std::vector<Tensor> steps;
};

std::int64_t zeros(const Tensor& tensor) { return tensor.eq(0).sum().item<std::int64_t>(); }

TEST_F(Weights, AreAveragedForValidationCheckpointsAndTheEndButNotBeforeTheFirstUpdate) {
  Trainer trainer(quiet({.max_epochs = 3, .num_sanity_val_steps = 0}));
  trainer.add<WeightAveraging>({.update_every_n_steps = 0, .update_starting_at_epoch = 0});
  record_steps(trainer);
  std::vector<Tensor> validated;
  model.in_evaluation = [&](auto&&...) { validated.push_back(model.head->weight.clone().cpu()); };
  trainer.fit(model, waves(), numbers_loader(1));
  EXPECT_TRUE(validated.at(0).equal(steps.at(2)));
  EXPECT_TRUE(validated.at(2).allclose((steps.at(2) + steps.at(5)) / 2));
  EXPECT_TRUE(model.head->weight.allclose((steps.at(2) + steps.at(5) + steps.at(8)) / 3));

  trainer.save_checkpoint(model, root / "end.ckpt");
  const State saved = load_file(root / "end.ckpt");
  EXPECT_EQ(contents(saved.at("state_dict")), contents(model));
  EXPECT_TRUE(saved.at("current_model_state").at("head.weight").as<Tensor>().equal(steps.back()));
  EXPECT_EQ(saved.at("averaging_state").at("n_averaged").as<int>(), 3);
}

TEST_F(Weights, AveragesResumeExactly) {
  for (const WeightAveragingOptions& options : std::vector<WeightAveragingOptions>{
           {.decay = 0.7, .update_bn = true, .update_every_n_steps = 2, .update_starting_at_step = 3},
           {.device = "cpu", .update_starting_at_epoch = 1, .use_buffers = false}}) {
    for (const Precision precision : {Precision::True32, Precision::TrueBf16}) {
      expect_exact_resumption(root.path(), {.max_epochs = 3, .precision = precision},
                              [&](Trainer& trainer) { trainer.add<WeightAveraging>(options); });
    }
  }
}

TEST_F(Weights, BatchNormsAreMeasuredAnewForTheAverage) {
  const Tensor mask = model.register_buffer("mask", torch::full({1}, -INFINITY));
  Trainer trainer(quiet({.max_epochs = 2}));
  trainer.add<WeightAveraging>({.update_bn = true});
  trainer.fit(model, waves());
  EXPECT_TRUE(model.norm->running_mean.allclose(model.first(numbers(12).sin()).mean(0), 1e-5, 1e-6));
  EXPECT_EQ(model.norm->options.momentum(), 0.1);
  EXPECT_TRUE(mask.isneginf().item<bool>());
}

TEST_F(Weights, AFailedValidationLeavesTheTrainedOnes) {
  Trainer trainer(quiet({.max_epochs = 1, .num_sanity_val_steps = 0}));
  trainer.add<WeightAveraging>();
  record_steps(trainer);
  model.in_evaluation = [](auto&&...) { throw Error("broken"); };
  EXPECT_ERROR("broken", trainer.fit(model, waves(), numbers_loader(1)));
  EXPECT_TRUE(model.head->weight.equal(steps.back()));
}

TEST_F(Weights, OfABackboneWaitAndThenLearnAtAGrowingRate) {
  const Tensor initial = model.first->weight.clone();
  Trainer trainer(quiet({.max_epochs = 5}));
  trainer.add<BackboneFinetuning>({.lr_factor = 4, .train_bn = false, .unfreeze_backbone_at_epoch = 2});
  std::vector<double> rates;
  trainer.add<LambdaCallback>({.on_train_epoch_end = [&](Context& context, const Event&) {
    EXPECT_EQ(model.first->weight.cpu().equal(initial), context.current_epoch() < 2);
    if (context.optimizer().param_groups().size() > 1) rates.push_back(context.optimizer().lr(1));
  }});
  trainer.fit(model, waves(), numbers_loader(2));
  EXPECT_THAT(rates, ElementsAre(DoubleNear(0.005, 1e-12), DoubleNear(0.02, 1e-12), 0.05));
  EXPECT_EQ(zeros(model.norm->bias), 6);
  EXPECT_EQ(zeros(model.norm->running_mean), 6);
}

TEST_F(Weights, FinetuningResumesExactly) {
  for (const bool train_bn : {false, true}) {
    expect_exact_resumption(root.path(), {.accumulate_grad_batches = 3, .max_epochs = 4}, [&](Trainer& trainer) {
      trainer.add<BackboneFinetuning>({.train_bn = train_bn, .unfreeze_backbone_at_epoch = 1});
    });
  }
}

TEST_F(Weights, PrunedOnesStayZeroAndTheOthersGoBackEachTime) {
  const Tensor initial = model.head->weight.detach().clone();
  Trainer trainer(quiet({.max_epochs = 4}));
  trainer.add<ModelPruning>({.parameters_to_prune = {"head.weight"}, .scheduling = {{1, 0.5}, {3, 0.4}}});
  record_steps(trainer);
  trainer.fit(model, waves());
  for (std::size_t step = 0; step < steps.size(); ++step) EXPECT_EQ(zeros(steps[step]), step < 6 ? 0 : 3);
  EXPECT_TRUE(steps.at(6).eq(0).equal(steps.at(5).abs() <= steps.at(5).abs().median()));
  EXPECT_EQ(zeros(model.head->weight), 4);
  EXPECT_TRUE(model.head->weight.equal(initial * model.head->weight.ne(0)));
}

TEST_F(Weights, StructuredPruningRemovesWholeChannels) {
  const auto wide = model.register_module("wide", torch::nn::Linear(2, 4));
  wide->weight.detach().copy_(torch::tensor({{3.0, 3.0}, {0.1, 5.0}, {1.0, 1.0}, {0.1, 4.0}}));
  Trainer trainer(quiet({.max_epochs = 2}));
  trainer.add<ModelPruning>({.amount = 1,
                             .parameters_to_prune = {"wide.weight"},
                             .pruning_dim = 0,
                             .pruning_fn = PruningFn::LnStructured,
                             .pruning_norm = 2,
                             .use_global_unstructured = false,
                             .verbose = 1});
  EXPECT_THAT(stderr_of([&] { trainer.fit(model, waves()); }), HasSubstr("4 of 8 weights (50.00%)"));
  EXPECT_THAT(values(wide->weight.ne(0).sum(1)), ElementsAre(2, 2, 0, 0));
}

TEST_F(Weights, PruningResumesExactly) {
  expect_exact_resumption(root.path(), {.max_epochs = 3},
                          [](Trainer& trainer) { trainer.add<ModelPruning>({.amount = 0.2}); });
  const std::vector<double> weights = expect_exact_resumption(root.path(), {.max_epochs = 3}, [](Trainer& trainer) {
    trainer.add<ModelPruning>({.amount = 2, .prune_on_train_epoch_end = false, .use_lottery_ticket_hypothesis = false});
  });
  EXPECT_EQ(std::ranges::count(weights, 0.0), 6);
}

TEST_F(Weights, MistakesAreExplained) {
  const auto fit_with = [&](const std::shared_ptr<Callback>& callback) {
    Trainer trainer(quiet({.max_epochs = 1}));
    trainer.add(callback);
    trainer.fit(model, waves());
  };
  EXPECT_ERROR("decay is 2", WeightAveraging({.decay = 2}));
  EXPECT_ERROR("device is \"gpu\"", WeightAveraging({.device = "gpu"}));
  EXPECT_ERROR("never update", WeightAveraging({.update_every_n_steps = 0}));
  EXPECT_ERROR("amount is 1.5", ModelPruning({.amount = 1.5}));
  EXPECT_ERROR("Set pruning_dim", ModelPruning({.pruning_fn = PruningFn::LnStructured}));
  EXPECT_ERROR("Did you mean \"head.weight\"",
               fit_with(std::make_shared<ModelPruning>(ModelPruningOptions{.parameters_to_prune = {"head.weigth"}})));
  EXPECT_ERROR("Did you mean \"backbone\"",
               fit_with(std::make_shared<BackboneFinetuning>(BackboneFinetuningOptions{.backbone = "backbon"})));
  model.optimization = [&] {
    optim::SGD sgd(model.head->parameters());
    sgd.add_param_group(model.backbone->parameters(), {});
    return sgd;
  };
  EXPECT_ERROR("has backbone.0.weight already", fit_with(std::make_shared<BackboneFinetuning>()));
  model.manual = true;
  EXPECT_ERROR("optimizes manually",
               fit_with(std::make_shared<WeightAveraging>(WeightAveragingOptions{.update_bn = true})));
}

}  // namespace
}  // namespace fulgur::test
