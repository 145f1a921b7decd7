#pragma once

#include <concepts>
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
concept StoredScalar = std::is_arithmetic_v<T> || std::is_enum_v<T> || TextLike<T> || std::same_as<T, Value> ||
                       std::same_as<T, Amount> || std::same_as<T, Duration>;

/// A spelling reads the types that `from_value` is not to take apart. This one is that of `to_value`.
struct StoredSpelling {
  template <StoredScalar T>
  static void read(const Value& value, T& target, const std::string& where) {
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
    } else if constexpr (std::is_enum_v<T>) {
      target = static_cast<T>(read_integer(value, where));
    } else if constexpr (std::same_as<T, Value>) {
      target = value;
    } else if constexpr (std::same_as<T, Amount>) {
      target = value.get_if<double>() ? Amount(read_number(value, where)) : Amount(read_integer(value, where));
    } else if constexpr (std::same_as<T, Duration>) {
      target = read_duration(value, where);
    } else {
      static_assert(std::is_class_v<T> && !std::same_as<T, std::string_view>,
                    "Use std::string for text that is loaded.");
      target = read_text(value, where);
    }
  }
};

/// A `T` that can stand in until it is read into.
template <class T>
T placeholder() {
  if constexpr (std::same_as<T, Duration>) {
    return std::chrono::seconds(0);
  } else if constexpr (!std::default_initializable<T> && std::convertible_to<Amount, T>) {
    return Amount(0);
  } else {
    return T{};
  }
}

template <class T, class Spelling = StoredSpelling>
T read_new(const Value& value, const std::string& where);

/// The inverse of `to_value`. A struct keeps the fields that `value` lacks, and ignores the keys that it lacks itself.
template <class Spelling = StoredSpelling, class T>
void from_value(const Value& value, T& target, const std::string& where) {
  [[maybe_unused]] auto next_place = [&, index = 0]() mutable { return where + '[' + std::to_string(index++) + ']'; };
  if constexpr (requires { Spelling::read(value, target, where); }) {
    Spelling::read(value, target, where);
  } else if constexpr (Optional<T>) {
    if (value.is_null()) return target.reset();
    from_value<Spelling>(value, target ? *target : target.emplace(placeholder<typename T::value_type>()), where);
  } else if constexpr (MapLike<T>) {
    target.clear();
    for (const auto& [key, item] : read_dict(value, where)) {
      target.emplace(read_new<typename T::key_type, Spelling>(key, where),
                     read_new<typename T::mapped_type, Spelling>(item, std::string(where).append(".").append(key)));
    }
  } else if constexpr (TupleLike<T>) {
    auto item = read_list(value, where, std::tuple_size_v<T>).begin();
    std::apply([&](auto&... members) { (from_value<Spelling>(*item++, members, next_place()), ...); }, target);
  } else if constexpr (std::ranges::range<T>) {
    target.clear();
    for (const Value& item : read_list(value, where))
      target.insert(target.end(), read_new<typename T::value_type, Spelling>(item, next_place()));
  } else {
    read_dict(value, where);
    boost::pfr::for_each_field(target, [&]<std::size_t I>(auto& field, std::integral_constant<std::size_t, I>) {
      const std::string name(boost::pfr::get_name<I, T>());
      if (const Value* entry = value.find(name)) from_value<Spelling>(*entry, field, where + '.' + name);
    });
  }
}

template <class T, class Spelling>
T read_new(const Value& value, const std::string& where) {
  T target = placeholder<T>();
  from_value<Spelling>(value, target, where);
  return target;
}

}  // namespace fulgur::detail
