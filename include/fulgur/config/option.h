#pragma once

// An options struct as the command line sees it. Nothing here is for use outside Fulgur.

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fulgur/config/from_value.h>

namespace fulgur::detail {

/// Something that a config can set, with its type erased.
struct Option {
  enum class Kind { Scalar, Text, Struct, Tuple, List, Dict, Class };

  /// Throws, naming `where`, unless `value` fits. Returns it as a saved config spells it.
  using Check = Value (*)(const Value& value, const std::string& where);

  /// Of a scalar or text, or of a dict's keys.
  Check check = nullptr;
  /// Of a struct: the class that it has the options of, if a config may name that in `class_path`.
  std::string class_name{};
  /// Of a struct: names that it doesn't have, and that can't change a result or a file whatever their values.
  std::vector<std::string> ignored{};
  Value initial{};
  Kind kind = Kind::Scalar;
  /// Of a struct: names that it doesn't have, each with a value that is accepted because it asks for nothing.
  Value::Dict lacking{};
  std::string meaning{};
  std::string name{};
  bool nullable = false;
  /// Of a struct: whether null gives a field its default, as it does in Lightning.
  bool nulls_reset = false;
  /// The fields of a struct or tuple, the item of a list or dict, or a struct for each class to choose from. A
  /// scalar may have classes too, as other ways to write it, which `check` receives with all their `init_args`.
  std::vector<Option> parts{};
  /// For the help.
  std::string type{};
};

/// Gives the fields of `options` their meanings, from lines `name: meaning`. Throws for a name that it doesn't have.
void explain(Option& options, std::string_view meanings, std::string_view owner);

/// The place of `value` in `names`, whatever its case and underscores. Empty names are gaps.
std::size_t read_name(const Value& value, const std::string& where, std::span<const std::string_view> names);

/// `min_max` for `MinMax`.
std::string snake_case(std::string_view name);
std::string list_names(std::span<const std::string_view> names);

/// A type that has a notation of its own specializes this, with `type`, `read` and `write`.
template <class T>
struct Notation {};

template <>
struct Notation<Duration> {
  static constexpr std::string_view type = "duration";
  static Duration read(const Value& value, const std::string& where);
  static Value write(const Duration& duration);
};

template <>
struct Notation<std::filesystem::path> {
  static constexpr std::string_view type = "path";
  static std::filesystem::path read(const Value& value, const std::string& where);
  static Value write(const std::filesystem::path& path) { return path.string(); }
};

template <class T>
concept HasNotation = requires { Notation<T>::type; };

template <class T>
concept ScalarOption = HasNotation<T> || std::is_arithmetic_v<T> || std::is_enum_v<T> || std::same_as<T, std::string> ||
                       std::same_as<T, Amount> || std::same_as<T, Value>;

/// Whether a config can give a `T`. It can't give a function, a tensor or a pointer.
template <class T>
consteval bool is_settable() {
  if constexpr (ScalarOption<T>) {
    return true;
  } else if constexpr (MapLike<T>) {
    return is_settable<typename T::key_type>() && is_settable<typename T::mapped_type>();
  } else if constexpr (TupleLike<T>) {
    return []<std::size_t... I>(std::index_sequence<I...>) {
      return (is_settable<std::tuple_element_t<I, T>>() && ...);
    }(std::make_index_sequence<std::tuple_size_v<T>>());
  } else if constexpr (Optional<T> || (std::ranges::range<T> && requires(T list) { list.clear(); })) {
    return is_settable<typename T::value_type>();
  } else {
    return std::is_class_v<T> && std::is_aggregate_v<T>;
  }
}

template <class T>
Value write_scalar(const T& scalar) {
  if constexpr (HasNotation<T>) {
    return Notation<T>::write(scalar);
  } else if constexpr (ScopedEnum<T>) {
    return enum_name(scalar).empty() ? to_value(scalar) : Value(snake_case(enum_name(scalar)));
  } else {
    return to_value(scalar);
  }
}

template <class T>
T read_scalar(const Value& value, const std::string& where) {
  if constexpr (HasNotation<T>) {
    return Notation<T>::read(value, where);
  } else if constexpr (ScopedEnum<T>) {
    return static_cast<T>(read_name(value, where, enum_names<T>));
  } else {
    if constexpr (std::is_unsigned_v<T> && !std::same_as<T, bool>) {
      if (read_integer(value, where) < 0) fail_to_read(value, where, "0 or more");
    }
    if constexpr (std::same_as<T, Amount>) read_number(value, where);
    return read_new<T>(value, where);
  }
}

template <class T>
Value check_scalar(const Value& value, const std::string& where) {
  return write_scalar(read_scalar<T>(value, where));
}

template <class T>
std::string scalar_type() {
  if constexpr (HasNotation<T>) return std::string(Notation<T>::type);
  if constexpr (ScopedEnum<T>) return list_names(enum_names<T>);
  if (std::same_as<T, bool>) return "bool";
  if (std::same_as<T, std::string>) return "text";
  if (std::same_as<T, Amount>) return "count or fraction";
  if (std::same_as<T, Value>) return "anything";
  return std::is_floating_point_v<T> ? "float" : "int";
}

/// These put options together from those of their parts. A list's or dict's `items` give it its initial value.
Option scalar_option(Value initial, std::string type, Option::Check check);
Option nullable_option(Option content, bool is_set);
Option list_option(Option item, Value::List items);
Option dict_option(Option::Check check_key, Option item, Value::Dict items);
Option tuple_option(std::vector<Option> members);
Option struct_option();
void add_field(Option& options, std::string_view name, Option field);

/// What a config can set of `initial`.
template <class T>
Option describe(const T& initial) {
  if constexpr (ScalarOption<T>) {
    return scalar_option(write_scalar(initial), scalar_type<T>(), check_scalar<T>);
  } else if constexpr (Optional<T>) {
    return nullable_option(describe(initial ? *initial : placeholder<typename T::value_type>()), initial.has_value());
  } else if constexpr (MapLike<T>) {
    Value::Dict items;
    for (const auto& [key, item] : initial) {
      if constexpr (std::integral<typename T::key_type>) {
        items.emplace_back(std::to_string(key), describe(item).initial);
      } else {
        items.emplace_back(read_text(write_scalar(key), "a key"), describe(item).initial);
      }
    }
    return dict_option(check_scalar<typename T::key_type>, describe(placeholder<typename T::mapped_type>()), items);
  } else if constexpr (TupleLike<T>) {
    return std::apply([](const auto&... members) { return tuple_option({describe(members)...}); }, initial);
  } else if constexpr (std::ranges::range<T>) {
    Value::List items;
    for (const typename T::value_type& item : initial) items.push_back(describe(item).initial);
    return list_option(describe(placeholder<typename T::value_type>()), items);
  } else {
    Option options = struct_option();
    boost::pfr::for_each_field(initial, [&]<class Field, class Index>(const Field& field, Index) {
      constexpr std::string_view name = boost::pfr::get_name<Index::value, T>();
      if constexpr (is_settable<Field>()) {
        add_field(options, name, describe(field));
      } else {
        options.lacking.emplace_back(name, Value());
      }
    });
    if constexpr (requires { std::string_view(*&T::meanings); }) explain(options, T::meanings, "meanings");
    return options;
  }
}

/// How a config spells its scalars. What it can't set stays as it is.
struct ConfigSpelling {
  template <class T>
    requires(ScalarOption<T> || !is_settable<T>())
  static void read([[maybe_unused]] const Value& value, [[maybe_unused]] T& target,
                   [[maybe_unused]] const std::string& where) {
    if constexpr (ScalarOption<T>) {
      // A default may be something that can't be written, such as the largest `std::size_t`.
      if (value != write_scalar(target)) target = read_scalar<T>(value, where);
    }
  }
};

/// Fills `target` from a value that was checked against its description.
template <class T>
void read_option(const Value& value, T& target) {
  from_value<ConfigSpelling>(value, target, "options");
}

template <class T>
T read_options(const Value& value) {
  return read_new<T, ConfigSpelling>(value, "options");
}

}  // namespace fulgur::detail
