#pragma once

#include <span>
#include <vector>

namespace fulgur::detail {

/// Of the finite values only. Without any, it has no buckets.
struct Histogram {
  /// 64 buckets of equal width, or one if all values are equal.
  std::vector<double> counts{};
  /// One more than there are buckets, from the lowest value to the highest.
  std::vector<double> edges{};
  double size = 0;
  double sum = 0;
  double sum_of_squares = 0;
};

Histogram histogram_of(std::span<const double> values);

}  // namespace fulgur::detail
