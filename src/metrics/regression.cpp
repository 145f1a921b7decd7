#include <fulgur/metrics/regression.h>

#include <limits>

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include "base/messages.h"
#include "device/capabilities.h"
#include "metrics/metric_states.h"

namespace fulgur::metrics {
namespace {

using detail::widened;

// Broadcasting [N] against [N, 1] would give a plausible and wrong number.
at::Tensor errors(std::string_view owner, const at::Tensor& predictions, const at::Tensor& target) {
  detail::require(predictions.sizes() == target.sizes(),
                  "{}: the predictions have the shape {}, and the target {}. Give both the same.", owner,
                  predictions.sizes(), target.sizes());
  if (predictions.is_complex() || target.is_complex()) return widened((predictions.detach() - target.detach()).abs());
  return widened(predictions) - widened(target);
}

at::Tensor count(std::int64_t number, const at::Tensor& beside) { return at::full({}, number, beside.options()); }

/// A checkpoint of format 1 has plain sums for its part of an epoch.
at::Tensor moments_of_target(const Metric::States& states) {
  if (!states.contains("sum")) return states.at("target");
  const at::Tensor& sum = states.at("sum");
  const at::Tensor mean = sum / states.at("count");
  at::Tensor earlier = at::stack({states.at("count").expand_as(sum), mean, states.at("squares") - sum * mean});
  if (!states.contains("target")) return earlier;
  return detail::merged_moments(earlier.to(states.at("target").device()), states.at("target"));
}

}  // namespace

MSE::MSE() : Metric({{"count", Merge::Sum}, {"total", Merge::Sum}}) {}

void MSE::update(const at::Tensor& predictions, const at::Tensor& target) {
  const at::Tensor error = errors("MSE", predictions, target);
  add("count", count(error.numel(), error));
  add("total", error.square().sum());
}

at::Tensor MSE::value_of(const States& states) const { return states.at("total") / states.at("count"); }

MAE::MAE() : Metric({{"count", Merge::Sum}, {"total", Merge::Sum}}) {}

void MAE::update(const at::Tensor& predictions, const at::Tensor& target) {
  const at::Tensor error = errors("MAE", predictions, target);
  add("count", count(error.numel(), error));
  add("total", error.abs().sum());
}

at::Tensor MAE::value_of(const States& states) const { return states.at("total") / states.at("count"); }

R2::R2() : Metric({{"residual", Merge::Sum}, {"target", Merge::Moments}}) {}

void R2::update(const at::Tensor& predictions, const at::Tensor& target) {
  const at::Tensor error = errors("R2", predictions, target);
  detail::require(error.dim() == 1 || error.dim() == 2,
                  "R2: the target has the shape {}. Give it as [samples] or [samples, outputs].", target.sizes());
  if (error.size(0) == 0) return;
  // Measured from one of them, a constant target has no spread at all.
  const at::Tensor first = widened(target)[0];
  const at::Tensor offsets = widened(target) - first;
  const at::Tensor mean = offsets.mean(0);
  add("residual", error.square().sum(0));
  add("target", at::stack({at::full_like(mean, error.size(0)), first + mean, (offsets - mean).square().sum(0)}));
}

at::Tensor R2::value_of(const States& states) const {
  const at::Tensor& residual = states.at("residual");
  const at::Tensor moments = moments_of_target(states);
  const at::Tensor scores = at::where(moments[2] > 0, 1 - residual / moments[2], residual == 0);
  const at::Tensor is_defined = (moments[0] > 1).logical_and(residual.isnan().logical_not());
  return scores.where(is_defined, std::numeric_limits<double>::quiet_NaN()).mean();
}

}  // namespace fulgur::metrics
