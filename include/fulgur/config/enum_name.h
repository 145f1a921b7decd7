#pragma once

#include <array>
#include <cstddef>
#include <string_view>
#include <type_traits>
#include <utility>

namespace fulgur::detail {

template <class T>
concept ScopedEnum = std::is_enum_v<T> && !std::is_convertible_v<T, int>;

/// C++20 can't list enumerators, but g++ and clang spell a template's argument out: `[Constant = Color::Red]`, or
/// `[Constant = (Color)7]` for a value that has no name.
template <auto Constant>
constexpr auto enumerator_name() {
  std::string_view name = __PRETTY_FUNCTION__;
  name.remove_suffix(1);
  name.remove_prefix(name.find_last_of(":)") + 1);
  return name.front() >= '0' && name.front() <= '9' ? std::string_view() : name;
}

/// The names of the values 0 to 63 of an `enum class`; empty where a value has none.
template <ScopedEnum Enum>
inline constexpr auto enum_names = []<std::size_t... I>(std::index_sequence<I...>) {
  return std::array{enumerator_name<static_cast<Enum>(I)>()...};
}(std::make_index_sequence<64>());

template <ScopedEnum Enum>
constexpr std::string_view enum_name(Enum value) {
  const auto index = static_cast<std::size_t>(value);
  return index < enum_names<Enum>.size() ? enum_names<Enum>[index] : std::string_view();
}

}  // namespace fulgur::detail
