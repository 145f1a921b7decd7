#include "models/python_ops.h"

#include <ATen/ATen.h>

namespace fulgur::detail {
namespace {

/// The layers of a mixture of experts. The rows are sorted by expert, and those after the last of `ends` give zeros.
void multiply_by_experts(Block::Stack& stack) {
  const at::Tensor rows = stack.at(0).toTensor();
  const at::Tensor weights = stack.at(1).toTensor();
  const at::Tensor ends = stack.at(2).toTensor().cpu();
  std::vector<std::int64_t> counts;
  std::int64_t start = 0;
  for (const at::Tensor& end : ends.unbind()) {
    counts.push_back(end.item<std::int64_t>() - start);
    start += counts.back();
  }
  counts.push_back(rows.size(0) - start);
  std::vector<at::Tensor> parts = rows.split_with_sizes(counts);
  const std::vector<at::Tensor> experts = weights.to(rows.scalar_type()).unbind();
  for (std::size_t i = 0; i + 1 < parts.size(); ++i) parts[i] = parts[i].mm(experts.at(i)).to(rows.scalar_type());
  parts.back() = rows.new_zeros({counts.back(), weights.size(2)});
  stack = {at::cat(parts)};
}

}  // namespace

Block::Function python_op(std::string_view name) {
  return name == "transformers.grouped_mm_fallback.default" ? multiply_by_experts : Block::Function();
}

}  // namespace fulgur::detail
