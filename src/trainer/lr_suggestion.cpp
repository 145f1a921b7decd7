// Reading a learning rate off a sweep.
#include <algorithm>
#include <cmath>
#include <numeric>

#include <fulgur/trainer/tuner.h>

#include "base/messages.h"

namespace fulgur {
namespace {

double median(std::vector<double> numbers) {
  const auto middle = numbers.begin() + std::ssize(numbers) / 2;
  std::ranges::nth_element(numbers, middle);
  return *middle;
}

/// Logarithms tame both the noise of small batches and the rise at the end. A fall by more than 20 times counts no
/// more, which keeps the result away from the rates that diverge.
std::vector<double> compressed(std::vector<double> losses) {
  if (std::ranges::min(losses) < 0 || median(losses) == 0) return losses;
  const double floor = median(losses) / 20;
  for (double& loss : losses) loss = std::log(std::max(loss, floor));
  return losses;
}

/// The standard deviation of the noise, from the steps between neighbours.
double noise_of(const std::vector<double>& losses) {
  constexpr double median_step_of_normal_noise = 0.954;
  std::vector<double> steps;
  for (std::size_t i = 1; i < losses.size(); ++i) steps.push_back(std::abs(losses[i] - losses[i - 1]));
  return median(std::move(steps)) / median_step_of_normal_noise;
}

/// Finds the stretch of losses whose mean lies the most standard errors below that of all before it.
std::optional<double> clearest_fall(const LrCurve& points, std::size_t earliest) {
  constexpr double least_standard_errors = 3.5;
  if (points.batch_loss.size() <= earliest) return std::nullopt;
  const std::vector<double> losses = compressed(points.batch_loss);
  std::vector<double> sums(1);
  std::partial_sum(losses.begin(), losses.end(), std::back_inserter(sums));
  double clearest = std::max(least_standard_errors * noise_of(losses), 1e-6 * std::abs(losses.front()));
  std::optional<double> lr;
  for (std::size_t begin = earliest; begin < losses.size(); ++begin) {
    for (std::size_t end = begin + 1; end <= losses.size(); ++end) {
      const auto before = static_cast<double>(begin);
      const auto within = static_cast<double>(end - begin);
      const double fall = sums[begin] / before - (sums[end] - sums[begin]) / within;
      const double clarity = fall * std::sqrt(before * within / (before + within));
      if (clarity <= clearest) continue;
      clearest = clarity;
      lr = points.lr[begin - 1];  // A step's rate shows in the next step's loss.
    }
  }
  return lr;
}

}  // namespace

std::optional<double> LrCurve::suggestion(std::int64_t skip_begin, std::int64_t skip_end) const {
  detail::require_at_least("LrCurve", "skip_begin", skip_begin, 0);
  detail::require_at_least("LrCurve", "skip_end", skip_end, 0);
  LrCurve finite;
  for (std::int64_t i = 0; i < std::min(std::ssize(batch_loss), std::ssize(lr)) - skip_end; ++i) {
    if (!std::isfinite(batch_loss[i])) continue;
    finite.lr.push_back(lr[i]);
    finite.batch_loss.push_back(batch_loss[i]);
  }
  // The first points are never suggested, but they show where the loss started.
  return clearest_fall(finite, skip_begin + 1);
}

}  // namespace fulgur
