#pragma once

#include <vector>

#include <ATen/core/Tensor.h>

namespace fulgur::detail {

/// The finite values that one channel has had.
struct Moments {
  double count = 0;
  double mean = 0;
  /// The sum of their squared distances from the mean.
  double squares = 0;

  void add(const Moments& other);
  /// Whether they differ by more than rounding.
  bool varies() const;
  double deviation() const;
};

/// For each index of the second dimension, or for all of a tensor that has only one.
std::vector<Moments> moments_of(const at::Tensor& values);

/// An empty `sum` takes any number of channels. Otherwise this throws unless they have equally many.
void add_moments(std::vector<Moments>& sum, const std::vector<Moments>& more);

}  // namespace fulgur::detail
