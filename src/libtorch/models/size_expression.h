#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include <ATen/core/ivalue.h>

namespace fulgur::detail {

/// A formula over sizes from a .pt2 file: a guard such as `L['x'].size()[1] % 2 == 0`, or a size in SymPy's notation,
/// such as `Mul(Integer(2), Symbol('s0'))`.
struct SizeExpression {
  /// Symbols by their names, and the sizes of inputs as in "x[1]".
  using Variables = std::map<std::string, std::int64_t>;

  /// Nothing if it has something other than numbers, sizes and arithmetic.
  static std::optional<SizeExpression> parse(const std::string& source);

  std::function<c10::IValue(const Variables&)> evaluate;
  std::set<std::string> variables;
};

/// The variable for a dimension of an input.
std::string size_variable(const std::string& input, std::int64_t dimension);

}  // namespace fulgur::detail
