#pragma once

// Metrics of predictions and targets of the same shape. The error of a complex number is its modulus.

#include <fulgur/metrics/metric.h>

namespace fulgur::metrics {

/// The mean squared error.
class MSE final : public Metric {
 public:
  MSE();
  void update(const at::Tensor& predictions, const at::Tensor& target);

 private:
  at::Tensor value_of(const States& states) const override;
};

/// The mean absolute error.
class MAE final : public Metric {
 public:
  MAE();
  void update(const at::Tensor& predictions, const at::Tensor& target);

 private:
  at::Tensor value_of(const States& states) const override;
};

/// The share of the target's variance that the predictions explain; for `[samples, outputs]`, its mean over the
/// outputs. A constant target gives 1 if it is met and otherwise 0. One sample gives NaN.
class R2 final : public Metric {
 public:
  R2();
  void update(const at::Tensor& predictions, const at::Tensor& target);
  bool higher_is_better() const override { return true; }

 private:
  at::Tensor value_of(const States& states) const override;
};

}  // namespace fulgur::metrics
