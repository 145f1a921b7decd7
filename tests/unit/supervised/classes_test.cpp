#include "support/models.h"
#include "support/scripted.h"

namespace fulgur::test {
namespace {

namespace functional = torch::nn::functional;

class Classes : public testing::Test {
 protected:
  Classes() { write_file(scratch / "pets.csv", "a,b,pet\n2,0,=cat\n1,0,=cat\n0,1,=cat\n0,3,dog\n1,0,=cat\n"); }

  /// Of a model whose scores are its input.
  SupervisedModuleOptions echoing(SupervisedModuleOptions options) const {
    options.path = scripted(scratch / "model.pt", "def forward(self, x):\n  return x * self.w");
    if (options.loss == "model") options.loss = "cross_entropy";
    return options;
  }

  FileDataModule pets(const char* file = "pets.csv") const {
    return FileDataModule({.batch_size = 2, .target = "pet", .train = scratch / file, .val = scratch / file});
  }

  Scalars validated(const SupervisedModuleOptions& options, const FitOptions& from = {}) const {
    SupervisedModule model(echoing(options));
    FileDataModule data = pets();
    return Trainer(quiet({.default_root_dir = scratch.path()}))
        .validate(model, data, {.ckpt_path = from.ckpt_path, .verbose = false})
        .front();
  }

  static double expected_loss(const std::vector<float>& weights, double smoothing = 0) {
    const torch::Tensor scores = torch::tensor({{2., 0.}, {1., 0.}, {0., 1.}, {0., 3.}, {1., 0.}});
    const auto options =
        functional::CrossEntropyFuncOptions().weight(torch::tensor(weights)).label_smoothing(smoothing);
    return functional::cross_entropy(scores, torch::tensor({0, 0, 0, 1, 0}), options).item<double>();
  }

  Scratch scratch;
};

TEST_F(Classes, HaveWeightsByNumberOrName) {
  EXPECT_NEAR(validated({.class_weights = Value::List{2, 5}, .label_smoothing = 0.2}).at("val_loss"),
              expected_loss({2, 5}, 0.2), 1e-6);
  EXPECT_NEAR(validated({.class_weights = Value::Dict{{"dog", 4}}}).at("val_loss"), expected_loss({1, 4}), 1e-6);
}

TEST_F(Classes, KeepBalancedWeightsInACheckpoint) {
  SupervisedModule model(echoing({.class_weights = "balanced"}));
  FileDataModule data = pets();
  Trainer trainer(quiet({.max_steps = 0}));
  trainer.fit(model, data);
  trainer.save_checkpoint(model, scratch / "fit.ckpt");
  EXPECT_NEAR(validated({.class_weights = "balanced"}, {.ckpt_path = scratch / "fit.ckpt"}).at("val_loss"),
              expected_loss({5.F / 8, 5.F / 2}), 1e-6);
  EXPECT_ERROR("come from the training data", validated({.class_weights = "balanced"}));
}

TEST_F(Classes, OfABinaryLossHaveWeightsAsPosWeightGivesThem) {
  const torch::Tensor bits = torch::tensor({{0.}, {1.}, {1.}});
  SupervisedModule model(echoing({.class_weights = Value::List{1, 3}, .loss = "bce_with_logits"}));
  const DataLoader data(SupervisedBatch{.inputs = {numbers(3)}, .target = bits}, {.batch_size = 2});
  EXPECT_NEAR(Trainer(quiet()).validate(model, data, {.verbose = false}).front().at("val_loss"),
              at::binary_cross_entropy_with_logits(numbers(3), bits, {}, torch::tensor({3.})).item<double>(), 1e-6);
}

TEST_F(Classes, RefuseOptionsThatWouldDoNothing) {
  EXPECT_ERROR("has 1 weights, and the model tells 2", validated({.class_weights = Value::List{1}}));
  EXPECT_ERROR(R"(Did you mean "dog"?)", validated({.class_weights = Value::Dict{{"dogs", 4}}}));
  EXPECT_ERROR("Give balanced", validated({.class_weights = "auto"}));
  EXPECT_ERROR("weights of 0 or more", validated({.class_weights = Value::List{1, -1}}));
  EXPECT_ERROR("losses for classes", validated({.class_weights = "balanced", .loss = "mse"}));
  EXPECT_ERROR("for the loss cross_entropy", validated({.label_smoothing = 0.1, .loss = "nll"}));
}

TEST_F(Classes, AreReportedByName) {
  EXPECT_THAT(validated({.metrics = {"per_class", "confusion_matrix"}}),
              testing::IsSupersetOf({Pair("val_recall_=cat", 0.75), Pair("val_precision_dog", 0.5)}));
  EXPECT_EQ(read_file(scratch / "confusion_matrices/val.csv"), "true \\ predicted,'=cat,dog\n'=cat,3,1\ndog,0,1\n");
}

TEST_F(Classes, TellMonitorsThatHigherIsBetter) {
  SupervisedModule model(echoing({.metrics = {"per_class"}}));
  FileDataModule data = pets();
  Trainer trainer(quiet({.max_epochs = 1}));
  Mode direction = Mode::Min;
  trainer.add<LambdaCallback>(
      {.on_train_end = [&](Context& context, const Event&) { direction = context.better_direction("val_f1_dog"); }});
  trainer.fit(model, data);
  EXPECT_EQ(direction, Mode::Max);
}

}  // namespace
}  // namespace fulgur::test
