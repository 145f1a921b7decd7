// A metric's value depends on the data alone.
#include <rapidcheck.h>

#include "support/models.h"

namespace fulgur::test {
namespace {

using metrics::Task;
using torch::Tensor;

/// The value over the rows in the order of `order`, in batches of `sizes`.
template <class Kind>
Tensor value_over(Kind metric, const Tensor& predictions, const Tensor& target, const Tensor& order,
                  const std::vector<std::int64_t>& sizes) {
  for (const Tensor& rows : order.split_with_sizes(sizes))
    metric.update(predictions.index_select(0, rows), target.index_select(0, rows));
  return metric.compute().to(torch::kDouble);
}

template <class Kind>
double value_over(const Kind& metric, const Tensor& predictions, const Tensor& target) {
  return value_over(metric, predictions, target, torch::arange(target.size(0)), {target.size(0)})
      .template item<double>();
}

TEST(MetricSplits, AnyOrderAndBatchSizesGiveTheSameValue) {
  const auto pick = [](int from, int to) { return *rc::gen::resize(100, rc::gen::inRange(from, to + 1)); };
  const auto property = [&] {
    torch::manual_seed(pick(0, 1'000'000));
    const std::int64_t rows = pick(2, 20);
    std::vector<std::int64_t> sizes;
    for (std::int64_t left = rows; left > 0; left -= sizes.back())
      sizes.push_back(std::min<std::int64_t>(pick(1, 4), left));
    const Tensor order = torch::randperm(rows);
    const auto check = [&](const auto& metric, const Tensor& predictions, const Tensor& target) {
      const Tensor whole = value_over(metric, predictions, target, torch::arange(rows), {rows});
      RC_ASSERT(value_over(metric, predictions, target, order, sizes).allclose(whole, 1e-6, 1e-9));
    };

    // Logits that mostly look like probabilities.
    const Tensor scores = torch::rand({rows, 3}) * (pick(0, 1) == 0 ? 1 : 1.1);
    const Task task = *rc::gen::element(Task::Binary, Task::Multiclass, Task::Multilabel);
    const auto average =
        *rc::gen::element(metrics::Average::Macro, metrics::Average::Micro, metrics::Average::Weighted);
    const Tensor labels =
        task == Task::Multiclass ? torch::randint(3, {rows}, torch::kLong) : torch::randint(2, {rows, 3}, torch::kLong);
    check(metrics::Accuracy({.average = average, .task = task}), scores, labels);
    check(metrics::Precision({.average = average, .task = task}), scores, labels);
    check(metrics::Recall({.average = average, .task = task}), scores, labels);
    check(metrics::F1({.average = average, .task = task}), scores, labels);
    check(metrics::AUROC({.average = average, .task = task}), scores, labels);
    check(metrics::ConfusionMatrix({.task = task}), scores, labels);
    if (task == Task::Multiclass) check(metrics::Perplexity(), scores, labels);

    const Tensor truth = torch::randn({rows, 2}, torch::kDouble);
    const Tensor guess = truth + torch::randn_like(truth);
    check(metrics::MSE(), guess, truth);
    check(metrics::MAE(), guess, truth);
    check(metrics::R2(), guess, truth);
    RC_ASSERT(value_over(metrics::R2(), guess + 1e8, truth + 1e8, order, sizes)
                  .allclose(torch::full({}, value_over(metrics::R2(), guess, truth), torch::kDouble), 1e-4, 1e-5));
  };
  EXPECT_TRUE(rc::check(property));
}

TEST(MetricSplits, AnOptionSaysThatScoresAreLogits) {
  const Tensor scores = torch::tensor({0.1, 0.2});
  const Tensor ones = torch::ones({2}, torch::kLong);
  EXPECT_EQ(value_over(metrics::Accuracy({.task = Task::Binary}), scores, ones), 0);
  EXPECT_EQ(value_over(metrics::Accuracy({.from_logits = true, .task = Task::Binary}), scores, ones), 1);
}

TEST(MetricSplits, NaNNeverBecomesAScore) {
  const Tensor scores = torch::tensor({{NAN, 0.F}, {0.F, 1.F}});
  const Tensor labels = torch::tensor({0, 1});
  for (const Task task : {Task::Binary, Task::Multiclass, Task::Multilabel}) {
    const Tensor target = task == Task::Multiclass ? labels : torch::eye(2, torch::kLong);
    for (const auto average : {metrics::Average::Macro, metrics::Average::Micro}) {
      EXPECT_TRUE(std::isnan(value_over(metrics::Accuracy({.average = average, .task = task}), scores, target)));
      EXPECT_TRUE(std::isnan(value_over(metrics::AUROC({.average = average, .task = task}), scores, target)));
    }
  }
  EXPECT_EQ(value_over(metrics::Accuracy({.ignore_index = 0}), scores, labels), 1);
  EXPECT_TRUE(std::isnan(value_over(metrics::R2(), scores, torch::ones({2, 2}))));
  EXPECT_TRUE(std::isnan(value_over(metrics::R2(), torch::ones({2, 2}), scores)));
}

TEST(MetricSplits, OneThatWasNeverUpdatedIsLoggedAsNaN) {
  Probe model;
  const metrics::Mean mean;
  model.in_evaluation = [&](auto&&...) { model.log("mean", mean); };
  EXPECT_TRUE(std::isnan(Trainer(quiet()).validate(model, numbers_loader(2), {.verbose = false})[0].at("mean")));
}

}  // namespace
}  // namespace fulgur::test
