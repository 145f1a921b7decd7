#include "capture/ops.h"

#include <algorithm>

#include "base/text.h"

namespace fulgur::detail {
namespace {

using c10::OperatorHandle;

bool is_mask(const c10::IValue& index) {
  return index.isTensor() && index.toTensor().defined() &&
         (index.toTensor().scalar_type() == at::kBool || index.toTensor().scalar_type() == at::kByte);
}

bool has_shape_from_data(const OperatorHandle& op, std::span<const c10::IValue> arguments) {
  if (is_one_of(op, {"index"})) return std::ranges::any_of(arguments[1].toListRef(), is_mask);
  if (is_one_of(op, {"repeat_interleave"})) return arguments.back().isNone();
  return op.hasTag(at::Tag::dynamic_output_shape) ||
         is_one_of(op, {"_ctc_loss", "_cudnn_ctc_loss", "_pack_padded_sequence"});
}

bool is_tensors(const c10::Argument& formal) {
  return formal.type()->isSubtypeOf(*c10::OptionalType::ofTensor()) || *formal.type() == *c10::ListType::ofTensors();
}

bool is_out_form(const c10::FunctionSchema& candidate, const c10::FunctionSchema& plain) {
  const std::span arguments(candidate.arguments());
  const auto are_alike = [](const c10::Argument& a, const c10::Argument& b) {
    return a.name() == b.name() && *a.type() == *b.type() && !a.is_out();
  };
  const auto is_output = [](const c10::Argument& one) {
    return one.is_out() && *one.type() == *c10::TensorType::get();
  };
  return arguments.size() == plain.arguments().size() + plain.returns().size() &&
         std::ranges::equal(arguments.first(plain.arguments().size()), plain.arguments(), are_alike) &&
         std::ranges::all_of(arguments.last(plain.returns().size()), is_output);
}

}  // namespace

bool only_allocates(const OperatorHandle& op) {
  return is_one_of(op, {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"});
}

bool copies_only_layout(const OperatorHandle& op) {
  return short_name(op).ends_with("_like") || short_name(op).starts_with("new_");
}

std::optional<std::string> objection_to(const OperatorHandle& op, std::span<const c10::IValue> arguments) {
  if (is_one_of(op, {"equal"})) return std::nullopt;  // Its answer decides.
  const bool is_custom = !op.schema().name().starts_with("aten::");
  if (op.hasTag(at::Tag::data_dependent_output) ||
      (is_custom && !std::ranges::all_of(op.schema().returns(), is_tensors))) {
    return text(
        "it reads a tensor's value on the host, with {}. Keep the value a tensor: log takes one, and torch::where "
        "chooses by one",
        is_one_of(op, {"_local_scalar_dense"}) ? "item(), or a function that calls it as one_hot does"
                                               : op.schema().name());
  }
  if (!has_shape_from_data(op, arguments)) return std::nullopt;
  return text(
      "the shape of {}'s result depends on the data. Keep the shape fixed, and multiply by a mask or use torch::where",
      op.schema().name());
}

std::optional<OperatorHandle> out_form_of(const OperatorHandle& op, at::Device device) {
  // These first resize their result to hold the loss of each element, and warn that they do.
  if (is_one_of(op, {"binary_cross_entropy", "huber_loss", "mse_loss", "smooth_l1_loss", "soft_margin_loss"}))
    return std::nullopt;
  for (const OperatorHandle& other : overloads_of(op)) {
    if (has_kernel(other, device) && is_out_form(other.schema(), op.schema())) return other;
  }
  return std::nullopt;
}

}  // namespace fulgur::detail
