#include <fulgur/metrics/regression.h>

#include <limits>

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include "base/messages.h"
#include "device/capabilities.h"

namespace fulgur::metrics {
namespace {

using detail::widened;

// Broadcasting [N] against [N, 1] would give a plausible and wrong number.
at::Tensor errors(std::string_view owner, const at::Tensor& predictions, const at::Tensor& target) {
  detail::require(predictions.sizes() == target.sizes(),
                  "{}: the predictions have the shape {}, and the target {}. Give both the same.", owner,
                  predictions.sizes(), target.sizes());
  return widened(predictions) - widened(target);
}

at::Tensor count(std::int64_t number, const at::Tensor& beside) { return at::full({}, number, beside.options()); }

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

R2::R2() : Metric({{"count", Merge::Sum}, {"residual", Merge::Sum}, {"squares", Merge::Sum}, {"sum", Merge::Sum}}) {}

void R2::update(const at::Tensor& predictions, const at::Tensor& target) {
  const at::Tensor error = errors("R2", predictions, target);
  detail::require(error.dim() == 1 || error.dim() == 2,
                  "R2: the target has the shape {}. Give it as [samples] or [samples, outputs].", target.sizes());
  add("count", count(error.size(0), error));
  add("residual", error.square().sum(0));
  add("squares", widened(target).square().sum(0));
  add("sum", widened(target).sum(0));
}

at::Tensor R2::value_of(const States& states) const {
  const at::Tensor& residual = states.at("residual");
  const at::Tensor spread = states.at("squares") - states.at("sum").square() / states.at("count");
  const at::Tensor rounding = states.at("squares") * 1e-14;
  const at::Tensor scores = at::where(spread > rounding, 1 - residual / spread, residual <= rounding);
  return scores.mean().where(states.at("count") > 1, std::numeric_limits<double>::quiet_NaN());
}

}  // namespace fulgur::metrics
