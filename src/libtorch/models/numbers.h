// Python's arithmetic, for the sizes that an exported program computes. A number is an integer, a double or a bool.
#pragma once

#include <string_view>

#include <ATen/core/ivalue.h>

namespace fulgur::detail {

struct NumberFunction {
  std::string_view name;
  std::size_t arguments;
  /// A function of one argument ignores the second.
  c10::IValue (*call)(const c10::IValue&, const c10::IValue&);
};

/// By its name in Python's `operator`, `math` or `torch`, such as "floordiv" or "sym_max". Null if there is none.
const NumberFunction* find_number_function(std::string_view name);

}  // namespace fulgur::detail
