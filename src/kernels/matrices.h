#pragma once

#include <algorithm>
#include <cstdint>

namespace fulgur::detail {

/// A batch of matrices in memory, of float32 or bfloat16. The strides count elements.
struct Matrices {
  void* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 1;
  std::int64_t batch_stride = 0;
  bool is_bf16 = false;

  Matrices from(std::int64_t matrix, std::int64_t row, std::int64_t column) const {
    if (!data) return *this;
    Matrices part = *this;
    part.data = static_cast<char*>(data) +
                (matrix * batch_stride + row * row_stride + column * column_stride) * (is_bf16 ? 2 : 4);
    return part;
  }
  Matrices transposed() const { return {data, column_stride, row_stride, batch_stride, is_bf16}; }
};

/// `result = left * right + bias`. The result's rows are contiguous, and the others' rows or columns.
struct Product {
  std::int64_t batch = 1;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t depth;
  Matrices left;
  Matrices right;
  Matrices result;
  /// One contiguous row, or none.
  Matrices bias{};
  /// Whether what the result holds is added too.
  bool accumulates = false;

  using Dimension = std::int64_t Product::*;

  /// At most `count` along one dimension. The parts of the depth add up, and so have to run in order.
  Product part(Dimension dimension, std::int64_t begin, std::int64_t count) const {
    const auto along = [&](Dimension other) { return dimension == other ? begin : 0; };
    const std::int64_t matrix = along(&Product::batch);
    const std::int64_t row = along(&Product::rows);
    const std::int64_t column = along(&Product::columns);
    const std::int64_t level = along(&Product::depth);
    Product part = *this;
    part.*dimension = std::min(count, this->*dimension - begin);
    part.left = left.from(matrix, row, level);
    part.right = right.from(matrix, level, column);
    part.result = result.from(matrix, row, column);
    part.bias = level > 0 ? Matrices() : bias.from(0, 0, column);
    part.accumulates = accumulates || level > 0;
    return part;
  }
};

}  // namespace fulgur::detail
