#pragma once

#include <string>
#include <vector>

#include "libtorch/models/placement.h"
#include "models/interpreter.h"
#include "models/pt2_schema.h"

namespace fulgur::detail {

/// Makes the operands of a block's calls from the arguments in a .pt2 file.
struct OperandReader {
  /// `wanted` is the type in the op's schema, if there is one.
  Block::Operand read(const Pt2Json& argument, const c10::TypePtr& wanted = c10::AnyType::get()) const;

  Block& block;
  const ModelPlacement& placement;
};

Block::Operand constant_operand(c10::IValue value);

/// The names that a node gives its results or a graph its inputs. A list counts as its items, and `None` has no name.
std::vector<std::string> value_names(const std::vector<Pt2Json>& arguments);

}  // namespace fulgur::detail
