#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <fulgur/config/to_value.h>

namespace fulgur::detail {

/// Each of these throws, naming `where`, if `value` is of another kind.
bool read_bool(const Value& value, const std::string& where);
std::int64_t read_integer(const Value& value, const std::string& where);
double read_number(const Value& value, const std::string& where);
const std::string& read_text(const Value& value, const std::string& where);
const Value::Dict& read_dict(const Value& value, const std::string& where);
const Value::List& read_list(const Value& value, const std::string& where, std::optional<std::size_t> size = {});
Duration read_duration(const Value& value, const std::string& where);

/// A number, or the place in `names` of a name in any case.
std::int64_t read_choice(const Value& value, const std::string& where, std::span<const std::string_view> names);

[[noreturn]] void fail_to_read(const Value& value, const std::string& where, std::string_view wanted);

template <class T>
void from_value(const Value& value, T& target, const std::string& where);

/// A `T` that can stand in until it is read into.
template <class T>
T placeholder() {
  if constexpr (std::same_as<T, Amount>) {
    return 0;
  } else if constexpr (std::same_as<T, Duration>) {
    return std::chrono::seconds(0);
  } else {
    return T{};
  }
}

template <class T>
T read_new(const Value& value, const std::string& where) {
  T target = placeholder<T>();
  from_value(value, target, where);
  return target;
}

template <class T>
void container_from_value(const Value& value, T& target, const std::string& where) {
  std::size_t index = 0;
  const auto next_place = [&] { return where + '[' + std::to_string(index++) + ']'; };
  if constexpr (MapLike<T>) {
    target.clear();
    for (const auto& [key, item] : read_dict(value, where)) {
      target.emplace(read_new<typename T::key_type>(key, where),
                     read_new<typename T::mapped_type>(item, std::string(where).append(".").append(key)));
    }
  } else if constexpr (TupleLike<T>) {
    auto item = read_list(value, where, std::tuple_size_v<T>).begin();
    std::apply([&](auto&... members) { (from_value(*item++, members, next_place()), ...); }, target);
  } else {
    target.clear();
    for (const Value& item : read_list(value, where)) {
      target.insert(target.end(), read_new<typename T::value_type>(item, next_place()));
    }
  }
}

template <class T>
void scalar_from_value(const Value& value, T& target, const std::string& where) {
  if constexpr (std::same_as<T, bool>) {
    target = read_bool(value, where);
  } else if constexpr (std::is_integral_v<T>) {
    const std::int64_t number = read_integer(value, where);
    target = static_cast<T>(number);
    if (static_cast<std::int64_t>(target) != number) fail_to_read(value, where, "a number within its type's range");
  } else if constexpr (std::is_floating_point_v<T>) {
    target = static_cast<T>(read_number(value, where));
  } else if constexpr (ScopedEnum<T>) {
    target = static_cast<T>(read_choice(value, where, enum_names<T>));
  } else {
    target = static_cast<T>(read_integer(value, where));
  }
}

/// The inverse of `to_value`. A struct keeps the fields that `value` lacks, and ignores the keys that it lacks itself.
template <class T>
void from_value(const Value& value, T& target, const std::string& where) {
  if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    scalar_from_value(value, target, where);
  } else if constexpr (std::same_as<T, Value>) {
    target = value;
  } else if constexpr (TextLike<T>) {
    static_assert(std::is_class_v<T> && !std::same_as<T, std::string_view>, "Use std::string for text that is loaded.");
    target = read_text(value, where);
  } else if constexpr (std::same_as<T, Amount>) {
    target = value.get_if<double>() ? Amount(read_number(value, where)) : Amount(read_integer(value, where));
  } else if constexpr (std::same_as<T, Duration>) {
    target = read_duration(value, where);
  } else if constexpr (Optional<T>) {
    target = value.is_null() ? T() : T(read_new<typename T::value_type>(value, where));
  } else if constexpr (std::ranges::range<T> || TupleLike<T>) {
    container_from_value(value, target, where);
  } else {
    read_dict(value, where);
    boost::pfr::for_each_field(target, [&]<std::size_t I>(auto& field, std::integral_constant<std::size_t, I>) {
      const std::string name(boost::pfr::get_name<I, T>());
      if (const Value* entry = value.find(name)) from_value(*entry, field, where + '.' + name);
    });
  }
}

}  // namespace fulgur::detail
