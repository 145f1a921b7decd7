#include "support/models.h"

namespace fulgur::test {
namespace {

using metrics::Average;
using torch::Tensor;
using torch::tensor;

double value(const Metric& metric) { return metric.compute().item<double>(); }

struct Median : Metric {
  Median() : Metric({{"all", Merge::Concatenate}}) {}
  void update(const Tensor& batch, std::string_view state = "all") { add(state, batch.flatten()); }
  Tensor value_of(const States& states) const override { return states.at("all").median(); }
};

TEST(Metric, TheErrorOfAComplexNumberIsItsModulus) {
  const Tensor predictions = torch::complex(tensor({3.F}), tensor({4.F}));
  metrics::MSE squared;
  squared.update(predictions, torch::zeros_like(predictions));
  EXPECT_EQ(value(squared), 25);
  EXPECT_ERROR("the values are complex", metrics::R2().update(predictions, predictions));
}

// `make interop` compares many more cases with torchmetrics.
TEST(Metric, IsComputedOverAllUpdatesRatherThanAveraged) {
  metrics::F1 f1({.average = Average::Macro, .num_classes = 3});
  EXPECT_TRUE(std::isnan(value(f1)));
  f1.update(tensor({0, 0, 1}), tensor({0, 1, 1}));
  const metrics::F1 copy = f1;
  f1.update(tensor({2}), tensor({2}));
  EXPECT_DOUBLE_EQ(value(f1), (2. / 3 + 2. / 3 + 1) / 3);
  EXPECT_DOUBLE_EQ(value(copy), 2. / 3);
  f1.reset();
  EXPECT_TRUE(std::isnan(value(f1)));
}

TEST(Metric, NamesWhatIsWrongWithItsInput) {
  EXPECT_ERROR("shape [2, 1], and the target [2]", metrics::MSE().update(numbers(2), torch::ones({2})));
  EXPECT_ERROR("a label is 5", metrics::Accuracy().update(torch::rand({1, 3}), tensor({5})));
  EXPECT_ERROR("set num_classes", metrics::Recall().update(tensor({1}), tensor({1})));
  EXPECT_ERROR("or set task", metrics::F1().update(torch::rand({4}), torch::ones({4}, torch::kLong)));
  EXPECT_ERROR("top_k is 4", metrics::Accuracy({.top_k = 4}).update(torch::rand({1, 3}), tensor({0})));
  EXPECT_ERROR("no state \"al\"", Median().update(numbers(1), "al"));
}

TEST(Metric, LoggedGivesStepAndEpochValuesAndIsReset) {
  Trainer trainer(quiet({.log_every_n_steps = 1, .max_epochs = 2}));
  const auto logger = trainer.add<MemoryLogger>();
  Probe model;
  metrics::Sum sum;
  Median median;
  model.in_training = [&](const Tensor& batch, const Step&) {
    sum.update(batch);
    model.log("sum", sum, {.on_epoch = true});
    model.log("again", sum, {.on_epoch = true, .on_step = false});
  };
  model.in_evaluation = [&](const Tensor& batch, const Step&) { median.update(batch); };
  trainer.add<LambdaCallback>(
      {.on_validation_epoch_end = [&](Context& context, const Event&) { context.log("median", median); }});
  trainer.fit(model, numbers_loader(4, 2), numbers_loader(9));
  EXPECT_THAT(logger->series["sum_step"], ElementsAre(Pair(0, 1), Pair(1, 5), Pair(2, 1), Pair(3, 5)));
  EXPECT_THAT(logger->series["sum_epoch"], ElementsAre(Pair(1, 6), Pair(3, 6)));
  EXPECT_EQ(logger->series["again"], logger->series["sum_epoch"]);
  EXPECT_THAT(logger->series["median"], ElementsAre(Pair(1, 4), Pair(3, 4)));
}

TEST(Metric, ThatIsGoneOrNoNumberIsAnError) {
  Probe model;
  Trainer trainer(quiet());
  model.in_evaluation = [&](const Tensor& batch, const Step&) {
    metrics::Sum local;
    local.update(batch);
    model.log("local", local);
  };
  EXPECT_ERROR("Keep it as a member", trainer.validate(model, numbers_loader(1)));
  metrics::ConfusionMatrix matrix({.num_classes = 2});
  model.in_evaluation = [&](const Tensor&, const Step&) {
    matrix.update(tensor({0}), tensor({1}));
    model.log("matrix", matrix);
  };
  EXPECT_ERROR("has the shape [2, 2]", trainer.validate(model, numbers_loader(1)));
}

}  // namespace
}  // namespace fulgur::test
