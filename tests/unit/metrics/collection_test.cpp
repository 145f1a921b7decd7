#include "support/by_class.h"

namespace fulgur::test {
namespace {

TEST(MetricCollection, LogsEachMetricAndEachClassAlsoAfterAResume) {
  const Scratch folder;
  ByClass first;
  Trainer stopped(quiet({.max_steps = 2}));
  stopped.fit(first, numbers_loader(8, 2));
  stopped.save_checkpoint(first, folder / "a.ckpt");

  ByClass model;
  Trainer trainer(quiet({.log_every_n_steps = 1, .max_epochs = 1}));
  const auto logger = std::make_shared<MemoryLogger>();
  trainer.add(logger);
  trainer.fit(model, numbers_loader(8, 2), numbers_loader(8, 3), {.ckpt_path = folder / "a.ckpt"});
  expect_values_by_class(trainer.callback_metrics(), "train_", "_epoch");
  expect_values_by_class(trainer.callback_metrics(), "val_");
  EXPECT_THAT(logger->series["train_recall_2_step"], ElementsAre(Pair(2, 1), Pair(3, 0)));
  EXPECT_THAT(logger->series["val_recall_2"], ElementsAre(Pair(3, 0.5)));
}

TEST(MetricCollection, CopiesGoOnByThemselves) {
  MetricCollection one{{"mae", metrics::MAE()}, {"mse", metrics::MSE()}};
  one.update(torch::ones({1}), torch::full({1}, 3.0));
  MetricCollection other = one;
  other.update(torch::ones({1}), torch::ones({1}));
  EXPECT_EQ(one.compute().at("mse").item<double>(), 4);
  EXPECT_EQ(other.compute().at("mae").item<double>(), 1);
  one.reset();
  EXPECT_TRUE(one.compute().at("mae").isnan().item<bool>());
  EXPECT_ERROR("two metrics have the name", MetricCollection({{"a", metrics::MAE()}, {"a", metrics::MSE()}}));
}

}  // namespace
}  // namespace fulgur::test
