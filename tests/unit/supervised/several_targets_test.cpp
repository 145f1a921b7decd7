#include "support/models.h"
#include "support/scripted.h"

namespace fulgur::test {
namespace {

class SeveralTargets : public testing::Test {
 protected:
  /// A model of one input `x`, which returns `outputs`.
  std::filesystem::path returning(const std::string& outputs) const {
    return scripted(scratch / "model.pt", "def forward(self, x):\n  x = x * self.w\n  return " + outputs);
  }

  /// Three samples, whose input is 0 and whose targets have these values.
  static SupervisedBatch batch_of(double first, const std::vector<double>& more = {}) {
    SupervisedBatch batch{.inputs = {torch::zeros({3, 1})}, .target = torch::full({3}, first)};
    for (const double value : more) batch.more_targets.push_back(torch::full({3}, value));
    return batch;
  }

  static Scalars validated(const SupervisedModuleOptions& options, const SupervisedBatch& samples) {
    SupervisedModule model(options);
    return Trainer(quiet()).validate(model, DataLoader(samples, {.batch_size = 2}), {.verbose = false}).front();
  }

  Scratch scratch;
};

TEST_F(SeveralTargets, AddTheirLossesAndMeasureTheFirst) {
  const Scalars logged =
      validated({.loss = "mse", .metrics = {"mae"}, .path = returning("x + 1, x + 10, x")}, batch_of(3, {15}));
  EXPECT_THAT(logged, ElementsAre(Pair("val_loss", 2 * 2 + 5 * 5), Pair("val_mae", 2)));
}

TEST_F(SeveralTargets, GoToTheFirstOutputsThatAreNoLossAndAlwaysToTheLogits) {
  const SupervisedModuleOptions options{
      .loss = "l1", .path = returning("{'loss': x.sum(), 'a': x + 1, 'b': x + 10, 'logits': x + 100}")};
  EXPECT_EQ(validated(options, batch_of(100)).at("val_loss"), 0);
  EXPECT_EQ(validated(options, batch_of(100, {1})).at("val_loss"), 0);
  EXPECT_EQ(validated(options, batch_of(1, {10, 100})).at("val_loss"), 0);
  EXPECT_ERROR("4 targets, and the model has 3 outputs", validated(options, batch_of(1, {1, 1, 1})));
}

TEST_F(SeveralTargets, AreEachChecked) {
  const std::filesystem::path path = returning("x, x");
  EXPECT_ERROR("values from 2 to 2", validated({.loss = "bce_with_logits", .path = path}, batch_of(1, {2})));
  EXPECT_ERROR("is NaN", validated({.loss = "mse", .path = path}, batch_of(1, {std::nan("")})));
}

TEST_F(SeveralTargets, FollowTheInputsOfAModelWithItsOwnLoss) {
  const auto path = scripted(scratch / "own.pt",
                             "def forward(self, first, x, labels):\n  return (x * self.w + first - labels).mean()");
  SupervisedBatch batch = batch_of(7, {2});
  batch.input_names = {"x"};
  EXPECT_EQ(validated({.path = path}, batch).at("val_loss"), 5);
}

TEST_F(SeveralTargets, CountEachSampleOnceHoweverTheyAreDivided) {
  const SupervisedBatch samples{.inputs = {numbers(3) + 1}, .target = numbers(3), .more_targets = {numbers(3) * 5}};
  const auto gradient = [&](const TrainerOptions& options, std::int64_t batch_size) {
    SupervisedModule model({.loss = "mse", .path = returning("x, x * 2")});
    Trainer trainer(quiet(options));
    double found = 0;
    trainer.add<LambdaCallback>({.on_before_optimizer_step = [&](Context& context, const Event&) {
      found = context.module().parameters().front().grad().item<double>();
    }});
    trainer.fit(model, DataLoader(samples, {.batch_size = batch_size}));
    return found;
  };
  // The mean of 2 x (x - first) + 4 x (2 x - second), for x = 1, 2, 3.
  const double expected = -12;
  EXPECT_NEAR(gradient({.max_epochs = 1}, 3), expected, 1e-5);
  EXPECT_NEAR(gradient({.accumulate_grad_batches = 2, .max_epochs = 1}, 2), expected, 1e-5);
  EXPECT_NEAR(gradient({.max_epochs = 1, .virtual_ranks = 2}, 2), expected, 1e-5);
}

}  // namespace
}  // namespace fulgur::test
