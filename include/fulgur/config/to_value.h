#pragma once

#include <filesystem>
#include <optional>
#include <ranges>
#include <string>
#include <tuple>
#include <type_traits>

#include <boost/pfr/core.hpp>
#include <boost/pfr/core_name.hpp>

#include <fulgur/base/amount.h>
#include <fulgur/base/duration.h>
#include <fulgur/base/value.h>
#include <fulgur/config/enum_name.h>

namespace fulgur::detail {

template <class T>
concept Optional = std::same_as<T, std::optional<typename T::value_type>>;

template <class T>
concept TupleLike = requires { sizeof(std::tuple_size<T>); };

template <class T>
concept MapLike = std::ranges::range<T> && requires { typename T::mapped_type; };

template <class T>
concept TextLike = std::convertible_to<T, std::string_view> || std::same_as<T, std::filesystem::path>;

/// The double that is written like `number`: 0.1f becomes 0.1, not 0.10000000149.
double widen(float number);

template <class T>
Value to_value(const T& object);

template <class T>
Value container_to_value(const T& container) {
  if constexpr (MapLike<T>) {
    Value::Dict entries;
    for (const auto& [key, item] : container) {
      if constexpr (std::integral<typename T::key_type>) {
        entries.emplace_back(std::to_string(key), to_value(item));
      } else {
        entries.emplace_back(key, to_value(item));
      }
    }
    return entries;
  } else if constexpr (std::ranges::range<T>) {
    Value::List items;
    for (const std::ranges::range_value_t<T>& item : container) items.push_back(to_value(item));
    return items;
  } else {
    return std::apply([](const auto&... items) { return Value::List{to_value(items)...}; }, container);
  }
}

/// Describes `object` as a tree. A plain struct becomes a `Dict` under the names of its fields.
template <class T>
Value to_value(const T& object) {
  if constexpr (std::same_as<T, float>) {
    return widen(object);
  } else if constexpr (std::is_arithmetic_v<T> || std::same_as<T, Value>) {
    return object;
  } else if constexpr (TextLike<T>) {
    return std::string(object);
  } else if constexpr (std::is_enum_v<T>) {
    if constexpr (ScopedEnum<T>) {
      if (const auto name = enum_name(object); !name.empty()) return std::string(name);
    }
    return static_cast<std::int64_t>(object);
  } else if constexpr (std::same_as<T, Amount>) {
    return object.is_count() ? Value(static_cast<std::int64_t>(object.value())) : Value(object.value());
  } else if constexpr (std::same_as<T, Duration>) {
    return Value::Dict{{"seconds", object.seconds()}};
  } else if constexpr (Optional<T>) {
    return object ? to_value(*object) : Value();
  } else if constexpr (std::ranges::range<T> || TupleLike<T>) {
    return container_to_value(object);
  } else {
    static_assert(
        std::is_aggregate_v<T>,
        "A hyperparameter is a number, bool, string, path, enum, Amount or Duration, or an optional, container "
        "or plain struct of those. Keep other members out of the struct.");
    Value::Dict fields;
    boost::pfr::for_each_field(object, [&]<std::size_t I>(const auto& field, std::integral_constant<std::size_t, I>) {
      fields.emplace_back(boost::pfr::get_name<I, T>(), to_value(field));
    });
    return fields;
  }
}

}  // namespace fulgur::detail
