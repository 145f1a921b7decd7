#pragma once

// Metrics over every element of the tensors that they are given. NaN is not left out.

#include <fulgur/metrics/metric.h>

namespace fulgur::metrics {

class Mean final : public Metric {
 public:
  Mean();

  /// `weight` is one number for all elements, or broadcasts to them.
  void update(const at::Tensor& values, double weight = 1);
  void update(const at::Tensor& values, const at::Tensor& weight);

 private:
  at::Tensor value_of(const States& states) const override;
};

class Sum final : public Metric {
 public:
  Sum();
  void update(const at::Tensor& values);

 private:
  at::Tensor value_of(const States& states) const override;
};

class Min final : public Metric {
 public:
  Min();
  void update(const at::Tensor& values);

 private:
  at::Tensor value_of(const States& states) const override;
};

class Max final : public Metric {
 public:
  Max();
  void update(const at::Tensor& values);

 private:
  at::Tensor value_of(const States& states) const override;
};

}  // namespace fulgur::metrics
