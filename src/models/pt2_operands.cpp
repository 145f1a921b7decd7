#include "models/pt2_operands.h"

#include <ATen/ScalarOps.h>

#include "base/messages.h"
#include "libtorch/dispatcher.h"
#include "libtorch/tensors.h"

namespace fulgur::detail {
namespace {

c10::TypePtr without_optional(const c10::TypePtr& type) {
  const auto optional = type->cast<c10::OptionalType>();
  return optional ? optional->getElementType() : type;
}

/// Python lets a number stand for a tensor or another kind of number, which the dispatcher doesn't.
c10::IValue converted_to(c10::TypeKind wanted, c10::IValue value) {
  if (!value.isScalar()) return value;
  if (wanted == c10::TypeKind::FloatType) return value.toScalar().toDouble();
  if (wanted == c10::TypeKind::IntType) return value.toScalar().toLong();
  if (wanted == c10::TypeKind::BoolType) return value.toScalar().toBool();
  return wanted == c10::TypeKind::TensorType ? number_tensor(value.toScalar()) : value;
}

/// Whether `kind` is that of a list, whose name is the plural of its items'.
bool is_list_kind(const std::string& kind) { return kind.ends_with('s'); }

/// An item of such a list, or a symbolic value, may be a union of its own.
Pt2Json::Entry innermost(const std::string& kind, const Pt2Json& content) {
  const bool is_union = kind.starts_with("as_sym_") || kind == "as_optional_tensor" || kind == "as_argument";
  return is_union && !is_list_kind(kind) ? content.choice() : Pt2Json::Entry(kind, content);
}

std::string item_kind(const std::string& kind) { return kind.substr(0, kind.size() - 1); }

std::optional<std::string> name_in(const Pt2Json::Entry& argument) {
  if (argument.first == "as_tensor") return argument.second["name"].string();
  if (argument.first == "as_name") return argument.second.string();
  return std::nullopt;
}

c10::IValue literal(const Pt2Json::Entry& argument) {
  const auto& [kind, content] = argument;
  if (kind == "as_none") return {};
  if (kind == "as_bool") return content.flag();
  if (kind == "as_int") return content.integer();
  if (kind == "as_float") return content.number();
  if (kind == "as_complex") return c10::complex<double>(content["real"].number(), content["imag"].number());
  if (kind == "as_string") return content.string();
  if (kind == "as_layout") return content.layout();
  if (kind == "as_memory_format") return content.memory_format();
  fail("its program has an argument of the kind {:?}, which can't run here. Export the model without it.", kind);
}

/// The extreme of the type that the op computes in.
Block::Operand extreme_operand(double number, c10::TypeKind wanted, const ModelPlacement& placement) {
  return [=, &placement](const Block::Frame& frame) {
    at::ScalarType dtype = placement.dtype(at::kFloat);
    for (const c10::IValue& earlier : frame.arguments) {
      if (earlier.isTensor() && earlier.toTensor().is_floating_point()) dtype = earlier.toTensor().scalar_type();
    }
    return converted_to(wanted, clamped_to(dtype, number));
  };
}

Block::Operand read_entry(const OperandReader& reader, const Pt2Json::Entry& outer, const c10::TypePtr& type);

Block::Operand read_items(const OperandReader& reader, const Pt2Json::Entry& list, const c10::TypePtr& type) {
  const auto list_type = type->cast<c10::ListType>();
  const c10::TypePtr element = list_type ? list_type->getElementType() : c10::AnyType::get();
  std::vector<Block::Operand> items;
  for (const Pt2Json& item : list.second.items())
    items.push_back(read_entry(reader, {item_kind(list.first), item}, element));
  return [element, items](const Block::Frame& frame) {
    BoxedList values(element);
    values.reserve(items.size());
    for (const Block::Operand& item : items) values.push_back(item(frame));
    return values;
  };
}

Block::Operand read_entry(const OperandReader& reader, const Pt2Json::Entry& outer, const c10::TypePtr& type) {
  const Pt2Json::Entry argument = innermost(outer.first, outer.second);
  const auto& [kind, content] = argument;
  const c10::TypePtr wanted = without_optional(type);
  const ModelPlacement& placement = reader.placement;
  if (is_list_kind(kind)) return read_items(reader, argument, wanted);
  if (const auto name = name_in(argument)) {
    Block::Operand slot = reader.block.read(*name);
    if (kind == "as_tensor") return slot;
    return [slot, to = wanted->kind()](const Block::Frame& frame) { return converted_to(to, slot(frame)); };
  }
  if (kind == "as_device")
    return [&placement, device = content.device()](const auto&) { return placement.device(device); };
  if (kind == "as_scalar_type")
    return [&placement, dtype = content.dtype()](const auto&) { return placement.dtype(dtype); };
  if (kind == "as_float" && is_float_extreme(content.number()))
    return extreme_operand(content.number(), wanted->kind(), placement);
  if (kind == "as_none" && type->kind() == c10::TypeKind::TensorType) return constant_operand(at::Tensor());
  // Step capture would take a tensor that lasts from step to step for state on the CPU.
  return [value = literal(argument), to = wanted->kind()](const auto&) { return converted_to(to, value); };
}

}  // namespace

Block::Operand OperandReader::read(const Pt2Json& argument, const c10::TypePtr& wanted) const {
  const Pt2Json::Entry entry = argument.choice();
  const auto list_type = without_optional(wanted)->cast<c10::ListType>();
  if (!list_type || is_list_kind(entry.first) || entry.first == "as_none") return read_entry(*this, entry, wanted);
  // As in `x.sum(0)`.
  return [type = list_type->getElementType(),
          item = read_entry(*this, entry, list_type->getElementType())](const Block::Frame& frame) {
    BoxedList values(type);
    values.push_back(item(frame));
    return values;
  };
}

Block::Operand constant_operand(c10::IValue value) {
  return [value = std::move(value)](const Block::Frame&) { return value; };
}

std::vector<std::string> value_names(const std::vector<Pt2Json>& arguments) {
  std::vector<std::string> names;
  for (const Pt2Json& argument : arguments) {
    const auto [kind, content] = argument.choice();
    const bool is_list = is_list_kind(kind);
    for (const Pt2Json& item : is_list ? content.items() : std::vector{content})
      names.push_back(name_in(innermost(is_list ? item_kind(kind) : kind, item)).value_or(""));
  }
  return names;
}

}  // namespace fulgur::detail
