#pragma once

#include "support/models.h"

namespace fulgur::test {

/// Takes the number n for the class n % 3, and predicts (n / 2) % 3.
struct ByClass : Probe {
  ByClass() {
    in_training = [this](const torch::Tensor& batch, const Step&) {
      update(training, batch);
      log_dict(training, {.on_epoch = true});
    };
    in_evaluation = [this](const torch::Tensor& batch, const Step&) {
      update(validation, batch);
      log_dict(validation);
    };
  }

  static void update(MetricCollection& collection, const torch::Tensor& batch) {
    const torch::Tensor number = batch.flatten().to(torch::kLong);
    collection.update(number.floor_divide(2) % 3, number % 3);
  }

  MetricCollection training{{{"accuracy", metrics::Accuracy({.num_classes = 3})},
                             {"recall", metrics::Recall({.average = metrics::Average::None, .num_classes = 3})}},
                            "train_"};
  MetricCollection validation = training.clone("val_");
};

/// Of the numbers 0 to 7, the right ones are 0, 5 and 6.
inline void expect_values_by_class(const Scalars& logged, const std::string& prefix, const std::string& suffix = "") {
  const Scalars expected{{"accuracy", 3 / 8.0}, {"recall_0", 2 / 3.0}, {"recall_1", 0}, {"recall_2", 0.5}};
  for (const auto& [name, value] : expected)
    EXPECT_NEAR(logged.at(std::string(prefix).append(name + suffix)), value, 1e-6);
}

}  // namespace fulgur::test
