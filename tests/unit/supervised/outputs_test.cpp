#include "support/models.h"
#include "support/scripted.h"

namespace fulgur::test {
namespace {

class ModelsOutputs : public testing::Test {
 protected:
  /// The values of one step and a validation, with a model in which `m` is 2 and has a gradient.
  Scalars logged(const std::string& outputs, SupervisedModuleOptions options = {}) const {
    options.path =
        scripted(scratch / "model.pt", "def forward(self, x, y):\n  m = (x * self.w).mean()\n  return " + outputs);
    SupervisedModule model(options);
    const DataLoader data(SupervisedBatch{.inputs = {numbers(3) + 1}, .target = numbers(3)}, {.batch_size = 3});
    Trainer trainer(quiet({.max_epochs = 1}));
    trainer.fit(model, data, data);
    return trainer.callback_metrics();
  }

  Scratch scratch;
};

using testing::IsSupersetOf;

TEST_F(ModelsOutputs, OfADictOfLossesAreAddedAndEachLogged) {
  EXPECT_THAT(logged("{'loss_a': m, 'loss_b': m * 3, 'mean': m.detach()}"),
              IsSupersetOf({Pair("train_loss", 8), Pair("train_loss_a", 2), Pair("train_loss_b", 6)}));
  EXPECT_THAT(logged("{'classification': m, 'bbox_regression': m * 3}"), testing::Contains(Pair("train_loss", 8)));
  EXPECT_THAT(logged("{'a_loss': m, 'total_loss': m * 3}"), testing::Contains(Pair("train_loss", 6)));
}

TEST_F(ModelsOutputs, BesideTheLossAreLoggedAndNotTakenForScores) {
  const Scalars values = logged("{'loss': m, 'kl': m * 3, 'scores': x}", {.metrics = {"mae"}});
  EXPECT_THAT(values, IsSupersetOf({Pair("train_loss", 2), Pair("train_kl", 6), Pair("val_mae", 1)}));
  EXPECT_DOUBLE_EQ(static_cast<float>(values.at("val_loss") * 3), values.at("val_kl"));
}

TEST_F(ModelsOutputs, ThatLeaveTheLossUnclearAreRefused) {
  EXPECT_ERROR("could be its loss", logged("m, m * 3"));
  EXPECT_ERROR(R"("kl" has a gradient)", logged("{'recon_loss': m, 'kl': m * 3}"));
  EXPECT_ERROR(R"("accuracy" has no gradient)", logged("{'nll': m, 'accuracy': m.detach()}"));
}

TEST_F(ModelsOutputs, OfAShortRunAreLoggedInEachEpoch) {
  SupervisedModule model({.mlp = {{2}}});
  Trainer trainer(quiet({.log_every_n_steps = 5, .max_epochs = 5}));
  const auto logger = std::make_shared<MemoryLogger>();
  trainer.add(logger);
  trainer.fit(model, DataLoader(SupervisedBatch{.inputs = {numbers(4)}, .target = numbers(4)}, {.batch_size = 2}));
  EXPECT_THAT(logger->series["train_loss"], ElementsAre(Key(1), Key(3), Key(4), Key(9)));
}

TEST_F(ModelsOutputs, OfABatchWithoutSamplesCountForNothing) {
  const SupervisedBatch full{.inputs = {numbers(3) + 1}, .target = numbers(3)};
  const SupervisedBatch empty{.inputs = {numbers(0)}, .target = numbers(0)};
  const auto path = scripted(scratch / "model.pt", "def forward(self, x):\n  return x * self.w");
  const auto outcome = [&](const std::vector<SupervisedBatch>& batches) {
    SupervisedModule model({.loss = "mse", .metrics = {"r2"}, .path = path});
    Trainer trainer(quiet({.accumulate_grad_batches = std::ssize(batches), .max_steps = 1}));
    auto training = trainer.start(model);
    for (const SupervisedBatch& batch : batches) training.step(batch);
    training.finish();
    model.validation_step(empty, {});
    return std::pair(trainer.callback_metrics(), values(model.parameters().front()));
  };
  EXPECT_EQ(outcome({empty, full, empty}), outcome({full}));
  EXPECT_THAT(outcome({empty}), Pair(IsEmpty(), ElementsAre(1)));
}

}  // namespace
}  // namespace fulgur::test
