#include "libtorch/models/numbers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "base/messages.h"

namespace fulgur::detail {
namespace {

using Number = const c10::IValue&;
using Wide = __int128_t;

double real(Number number) { return number.toScalar().toDouble(); }

/// Python's integers have no limit, and sizes do.
std::int64_t narrowed(auto number) {
  require(number >= INT64_MIN && number < Wide{1} << 63,
          "the model computes a size beyond 64 bits. Check the shapes of its inputs.");
  return static_cast<std::int64_t>(number);
}

std::int64_t whole(Number number) { return number.isDouble() ? narrowed(real(number)) : number.toScalar().toLong(); }

/// In integers, unless either is a double.
template <auto Function>
c10::IValue either(Number left, Number right) {
  if (left.isDouble() || right.isDouble()) return Function(real(left), real(right));
  const auto result = Function(Wide{whole(left)}, Wide{whole(right)});
  return std::is_same_v<decltype(result), const bool> ? c10::IValue(result != 0) : narrowed(Wide{result});
}

template <auto Function>
c10::IValue bitwise(Number left, Number right) {
  const std::int64_t result = narrowed(Function(Wide{whole(left)}, whole(right)));
  return left.isBool() && right.isBool() ? c10::IValue(result != 0) : c10::IValue(result);
}

template <auto Function>
c10::IValue of_real(Number number, Number /*unused*/) {
  return Function(real(number));
}

template <auto Function>
c10::IValue rounded(Number number, Number /*unused*/) {
  return number.isDouble() ? narrowed(Function(real(number))) : whole(number);
}

constexpr auto floor_divide = []<class T>(T left, T right) -> T {
  require(right != 0, "the model divides a size by zero. Check the shapes of its inputs.");
  if constexpr (std::is_same_v<T, Wide>) {
    return left / right - (left % right != 0 && (left < 0) != (right < 0) ? 1 : 0);
  } else {
    return std::floor(left / right);
  }
};

c10::IValue power(Number base, Number exponent) {
  const double result = std::pow(real(base), real(exponent));
  if (base.isDouble() || exponent.isDouble() || whole(exponent) < 0) return result;
  return narrowed(std::round(result));
}

constexpr auto number_functions = std::to_array<NumberFunction>({
    {"add", 2, either<std::plus{}>},
    {"sub", 2, either<std::minus{}>},
    {"mul", 2, either<std::multiplies{}>},
    {"truediv", 2, [](Number left, Number right) -> c10::IValue { return real(left) / real(right); }},
    {"floordiv", 2, either<floor_divide>},
    {"mod", 2, either<[](auto left, auto right) { return left - floor_divide(left, right) * right; }>},
    {"pow", 2, power},
    {"sym_max", 2, either<[](auto left, auto right) { return std::max(left, right); }>},
    {"sym_min", 2, either<[](auto left, auto right) { return std::min(left, right); }>},
    {"eq", 2, either<std::equal_to{}>},
    {"ne", 2, either<std::not_equal_to{}>},
    {"lt", 2, either<std::less{}>},
    {"le", 2, either<std::less_equal{}>},
    {"gt", 2, either<std::greater{}>},
    {"ge", 2, either<std::greater_equal{}>},
    {"and_", 2, bitwise<std::bit_and{}>},
    {"or_", 2, bitwise<std::bit_or{}>},
    {"lshift", 2, bitwise<[](auto left, auto right) { return left << std::min<std::uint64_t>(right, 64); }>},
    {"rshift", 2, bitwise<[](auto left, auto right) { return (left >> std::min<std::uint64_t>(right, 64)); }>},
    {"neg", 1, [](Number number, Number) { return either<std::minus{}>(0, number); }},
    {"pos", 1, [](Number number, Number) { return number; }},
    {"abs", 1, [](Number number, Number) { return real(number) < 0 ? either<std::minus{}>(0, number) : number; }},
    {"sym_not", 1, of_real<[](double number) { return number == 0; }>},
    {"sym_float", 1, of_real<std::identity{}>},
    {"_sym_sqrt", 1, of_real<[](double number) { return std::sqrt(number); }>},
    {"sym_sqrt", 1, of_real<[](double number) { return std::sqrt(number); }>},
    {"sym_int", 1, rounded<std::identity{}>},
    {"trunc", 1, rounded<std::identity{}>},
    {"floor", 1, rounded<[](double number) { return std::floor(number); }>},
    {"ceil", 1, rounded<[](double number) { return std::ceil(number); }>},
});

}  // namespace

const NumberFunction* find_number_function(std::string_view name) {
  const auto* found = std::ranges::find(number_functions, name, &NumberFunction::name);
  return found == number_functions.end() ? nullptr : found;
}

}  // namespace fulgur::detail
