#include "supervised/column_encoder.h"

#include <vector>

#include <ATen/ATen.h>

namespace fulgur::detail {

ColumnEncoder::ColumnEncoder(std::int64_t inputs, at::Device device) {
  const c10::InferenceMode ordinary_tensors(false);
  columns = register_buffer("columns", at::zeros({inputs}, at::dtype(at::kLong).device(device)));
  categories = register_buffer("categories", at::zeros_like(columns));
}

ColumnEncoder::ColumnEncoder(std::span<const std::int64_t> counts, at::Device device)
    : ColumnEncoder(inputs_for(counts), device) {
  std::vector<std::int64_t> column_of;
  std::vector<std::int64_t> category_of;
  for (std::int64_t column = 0; column < std::ssize(counts); ++column) {
    if (counts[column] < 0) category_of.push_back(-1);
    for (std::int64_t category = 0; category < counts[column]; ++category) category_of.push_back(category);
    column_of.resize(category_of.size(), column);
  }
  columns.copy_(at::tensor(column_of));
  categories.copy_(at::tensor(category_of));
}

std::int64_t ColumnEncoder::inputs_for(std::span<const std::int64_t> counts) {
  std::int64_t inputs = 0;
  for (const std::int64_t count : counts) inputs += count < 0 ? 1 : count;
  return inputs;
}

at::Tensor ColumnEncoder::apply(const at::Tensor& table) const {
  const at::Tensor cells = table.index_select(1, columns);
  return at::where(categories < 0, cells.masked_fill(cells.isnan(), 0), (cells == categories).to(cells.scalar_type()));
}

}  // namespace fulgur::detail
