#include "models/mixed_types.h"

#include <algorithm>

namespace fulgur::detail {
namespace {

void for_each_float(Block::Stack& stack, c10::function_ref<void(at::Tensor&)> visit) {
  for (c10::IValue& value : stack) {
    if (value.isTensor() && value.toTensor().defined() && value.toTensor().is_floating_point()) visit(value.toTensor());
    if (!value.isTensorList()) continue;
    std::vector<at::Tensor> items = value.toTensorVector();
    for (at::Tensor& item : items) {
      if (item.defined() && item.is_floating_point()) visit(item);
    }
    value = items;
  }
}

bool is_exact_op(const std::string& name) {
  const auto has = [&](std::string_view part) { return name.find(part) != std::string::npos; };
  return has("loss") || has("entropy") || has("kl_div") || has("::cat") || has("::stack") || has("::outer");
}

}  // namespace

Block::Function taking_mixed_types(Block::Function function, const c10::OperatorHandle& op,
                                   const ModelPlacement& placement) {
  const c10::FunctionSchema& schema = op.schema();
  // These only look at their second tensor.
  if (schema.name().ends_with("_as") || schema.name() == "aten::to") return function;
  const bool writes_first = !schema.arguments().empty() && schema.is_mutable({c10::SchemaArgType::input, 0});
  const bool widens = op.hasTag(at::Tag::pointwise) || is_exact_op(schema.name());
  return [function = std::move(function), writes_first, widens, &placement](Block::Stack& stack) {
    if (!placement.is_narrowed()) return function(stack);
    const at::ScalarType narrow = placement.weights_dtype();
    std::vector<at::ScalarType> types;
    at::ScalarType widest = narrow;
    for_each_float(stack, [&](const at::Tensor& tensor) {
      types.push_back(tensor.scalar_type());
      widest = at::promote_types(widest, types.back());
    });
    if (widest != narrow && std::ranges::count(types, narrow) > 0) {
      at::ScalarType common = widens ? widest : narrow;
      if (writes_first) common = types.front();
      for_each_float(stack, [&](at::Tensor& tensor) { tensor = tensor.to(common); });
    }
    function(stack);
  };
}

}  // namespace fulgur::detail
