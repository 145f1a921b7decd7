#include "support/models.h"

namespace fulgur::test {
namespace {

namespace nn = torch::nn;

/// Its head's weight is tied to "twin".
struct Tuned : Module<torch::Tensor> {
  Tuned() { register_parameter("twin", head->weight); }

  Loss training_step(const torch::Tensor& batch, const Step&) override {
    return (head(body->forward(batch)) - 1).square().mean();
  }

  Optimization configure_optimizers() override {
    return {optim::grouped<optim::AdamW>(*this, {.lr = 0.1, .weight_decay = 0.5}, grouping),
            optim::WarmupDecayLR({.decay = optim::Decay::Constant, .warmup_steps = 1})};
  }

  nn::Sequential body = register_module("body", nn::Sequential(nn::Linear(1, 2), nn::BatchNorm1d(2)));
  nn::Linear head = register_module("head", nn::Linear(2, 1));
  optim::GroupingOptions grouping;
};

/// The name, size, rate and decay of each group.
std::vector<std::tuple<std::string, std::size_t, double, double>> groups_for(const optim::GroupingOptions& grouping) {
  Tuned model;
  const auto optimizer = optim::grouped<optim::SGD>(model, {.lr = 1, .weight_decay = 2}, grouping);
  std::vector<std::tuple<std::string, std::size_t, double, double>> found;
  for (const optim::ParamGroup& group : optimizer->param_groups()) {
    const optim::SGDOptions& options = optimizer->options(found.size());
    found.emplace_back(group.name, group.params.size(), options.lr, options.weight_decay);
  }
  return found;
}

using testing::FieldsAre;

TEST(Grouped, HasAGroupForEachMixOfEntries) {
  EXPECT_THAT(groups_for({.param_groups = {{.lr = 3, .params = {"body"}},
                                           {.name = "plain", .params = {"*.bias"}, .weight_decay = 0},
                                           {.lr = 4, .params = {"body.[1-9].weight"}}}}),
              ElementsAre(FieldsAre("default", 1, 1, 2), FieldsAre("plain", 1, 1, 0), FieldsAre("body", 1, 3, 2),
                          FieldsAre("body+plain", 2, 3, 0), FieldsAre("body.[1-9].weight", 1, 4, 2)));
  EXPECT_THAT(groups_for({.param_groups = {{.params = {"body"}, .weight_decay = 0}, {.lr = 5, .params = {"head"}}}}),
              ElementsAre(FieldsAre("body", 4, 1, 0), FieldsAre("head", 2, 5, 2)));
}

TEST(Grouped, FreezesATiedParameterByAnyOfItsNames) {
  EXPECT_THAT(groups_for({.freeze = {"twin"}}), ElementsAre(FieldsAre("", 5, 1, 2)));
  EXPECT_THAT(groups_for({.freeze = {"*"}, .unfreeze = {"head"}}), ElementsAre(FieldsAre("", 2, 1, 2)));
}

TEST(Grouped, ExplainsMistakes) {
  EXPECT_ERROR(R"(Did you mean "body"?)", groups_for({.freeze = {"bodi"}}));
  EXPECT_ERROR(R"(Did you mean "*.bias"?)", groups_for({.param_groups = {{.lr = 1, .params = {"bias"}}}}));
  EXPECT_ERROR("start with twin, body.0, body.1, head", groups_for({.unfreeze = {"classifier"}}));
  EXPECT_ERROR("a single digit", groups_for({.freeze = {"body.[0-11]"}}));
  EXPECT_ERROR("nothing to train", groups_for({.freeze = {"*"}}));
  EXPECT_ERROR("lacks both lr and weight_decay", groups_for({.param_groups = {{.params = {"head"}}}}));
  EXPECT_ERROR("is -1", groups_for({.param_groups = {{.lr = -1, .params = {"head"}}}}));
}

TEST(Grouped, KeepsTheStatisticsOfAFrozenBatchNorm) {
  Tuned model;
  model.grouping.freeze = {"body"};
  const auto before = values(model.named_buffers()["body.1.running_mean"]);
  Trainer(quiet({.max_epochs = 2})).fit(model, numbers_loader(8, 4));
  EXPECT_EQ(values(model.named_buffers()["body.1.running_mean"]), before);
}

TEST(Grouped, ResumesWithAnotherRateOrWithoutFreezing) {
  const Scratch scratch;
  const auto fit = [&](const optim::GroupingOptions& grouping, std::int64_t epochs, RestoreOptions restore = {}) {
    Tuned model;
    model.grouping = grouping;
    TrainerOptions options = quiet({.default_root_dir = scratch.path(), .max_epochs = epochs});
    options.enable_checkpointing = true;
    Trainer trainer(options);
    double lr = 0;
    trainer.add<LambdaCallback>({.on_train_end = [&](Context& context, const Event&) {
      lr = context.optimizer().lr(context.optimizer().param_groups().size() - 1);
    }});
    trainer.fit(model, numbers_loader(8, 4), {.ckpt_path = "last", .restore = restore});
    return std::pair(lr, model.body->parameters().front().requires_grad());
  };
  EXPECT_THAT(fit({.freeze = {"body"}, .param_groups = {{.lr = 0.1, .params = {"*.bias"}}}}, 1), Pair(0.1, false));
  EXPECT_THAT(fit({.freeze = {"body"}, .param_groups = {{.lr = 0.3, .params = {"*.bias"}}}}, 2), Pair(0.3, false));
  EXPECT_ERROR("Give it the same parameters", fit({.param_groups = {{.lr = 0.3, .params = {"*.bias"}}}}, 3));
  EXPECT_THAT(fit({}, 3, {.optimizers = false}), Pair(0.1, true));
}

TEST(Grouped, LeavesTheBackboneToItsCallbackEvenInAWarmUp) {
  Tuned model;
  const auto before = values(model.body->parameters().front());
  Trainer trainer(quiet({.max_epochs = 1}));
  trainer.add<BackboneFinetuning>({.backbone = "body", .unfreeze_backbone_at_epoch = 0});
  std::vector<double> rates;
  trainer.add<LambdaCallback>({.on_train_end = [&](Context& context, const Event&) {
    rates = {context.optimizer().lr(0), context.optimizer().lr(1)};
  }});
  trainer.fit(model, numbers_loader(8, 4));
  EXPECT_THAT(rates, ElementsAre(0.1, DoubleNear(0.01, 1e-12)));
  EXPECT_NE(values(model.body->parameters().front()), before);
}

}  // namespace
}  // namespace fulgur::test
