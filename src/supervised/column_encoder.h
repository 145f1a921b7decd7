#pragma once

#include <cstdint>
#include <span>

#include <torch/nn/module.h>

namespace fulgur::detail {

/// Turns the columns of a table into a model's inputs, in the columns' order. It comes after their `Scaler`, which
/// leaves categories as they are.
///
/// A number stays one input, and a gap becomes 0, which is the column's mean. A column of categories becomes an input
/// for each, which is 1 for the row's own. So a gap, or any number that is no category, gives only zeros.
class ColumnEncoder final : public torch::nn::Module {
 public:
  /// For so many inputs, until weights are loaded.
  ColumnEncoder(std::int64_t inputs, at::Device device);
  /// `counts` is a batch's `categories`.
  ColumnEncoder(std::span<const std::int64_t> counts, at::Device device);

  static std::int64_t inputs_for(std::span<const std::int64_t> counts);

  /// From `[rows, columns]` to `[rows, inputs]`, in the same type.
  at::Tensor apply(const at::Tensor& table) const;

  /// Buffers of `int64`. For each input: the column that it comes from, and its category, or -1 for a number.
  at::Tensor columns;
  at::Tensor categories;
};

}  // namespace fulgur::detail
