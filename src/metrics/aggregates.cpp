#include <fulgur/metrics/aggregates.h>

#include <ATen/ATen.h>

#include "device/capabilities.h"

namespace fulgur::metrics {

using detail::widened;

Mean::Mean() : Metric({{"total", Merge::Sum}, {"weight", Merge::Sum}}) {}

void Mean::update(const at::Tensor& values, double weight) { update(values, at::full_like(widened(values), weight)); }

void Mean::update(const at::Tensor& values, const at::Tensor& weight) {
  const at::Tensor weights = widened(weight) * at::ones_like(widened(values));
  add("total", (widened(values) * weights.expand_as(values)).sum());
  add("weight", weights.sum());
}

at::Tensor Mean::value_of(const States& states) const { return states.at("total") / states.at("weight"); }

Sum::Sum() : Metric({{"total", Merge::Sum}}) {}

void Sum::update(const at::Tensor& values) { add("total", widened(values).sum()); }

at::Tensor Sum::value_of(const States& states) const { return states.at("total"); }

Min::Min() : Metric({{"least", Merge::Min}}) {}

void Min::update(const at::Tensor& values) {
  if (values.numel() > 0) add("least", widened(values).min());
}

at::Tensor Min::value_of(const States& states) const { return states.at("least"); }

Max::Max() : Metric({{"greatest", Merge::Max}}) {}

void Max::update(const at::Tensor& values) {
  if (values.numel() > 0) add("greatest", widened(values).max());
}

at::Tensor Max::value_of(const States& states) const { return states.at("greatest"); }

}  // namespace fulgur::metrics
