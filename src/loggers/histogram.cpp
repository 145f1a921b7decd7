#include "loggers/histogram.h"

#include <algorithm>
#include <cmath>
#include <ranges>

namespace fulgur::detail {

Histogram histogram_of(std::span<const double> values) {
  constexpr std::size_t usual_buckets = 64;
  auto finite = values | std::views::filter([](double number) { return std::isfinite(number); });
  if (finite.empty()) return {};
  const auto [low, high] = std::ranges::minmax(finite);
  // The whole range might overflow.
  const double half_range = high / 2 - low / 2;
  Histogram histogram{.counts = std::vector<double>(half_range > 0 ? usual_buckets : 1)};
  const auto buckets = static_cast<double>(histogram.counts.size());
  for (const double number : finite) {
    const double place = half_range > 0 ? (number / 2 - low / 2) / half_range * buckets : 0;
    ++histogram.counts[std::min(static_cast<std::size_t>(place), histogram.counts.size() - 1)];
    ++histogram.size;
    histogram.sum += number;
    histogram.sum_of_squares += number * number;
  }
  for (std::size_t i = 0; i <= histogram.counts.size(); ++i)
    histogram.edges.push_back(std::lerp(low, high, static_cast<double>(i) / buckets));
  return histogram;
}

}  // namespace fulgur::detail
