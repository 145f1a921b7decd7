#pragma once

// Fills Fulgur's option structs from a scenario's arguments, by the names of their fields.

#include <algorithm>
#include <cctype>
#include <chrono>
#include <stdexcept>
#include <string>

#include <nlohmann/json.hpp>

#include <fulgur/fulgur.h>

namespace parity {

using Json = nlohmann::json;

template <class T>
T from_json(const Json& json);

template <class Enum>
Enum enum_from_json(const Json& json) {
  const std::map<Json, std::string> spellings{
      {true, "strict"},           {false, "off"},        {32, "true32"},
      {"32", "true32"},           {64, "true64"},        {"64", "true64"},
      {"32-true", "true32"},      {"avg", "mean"},       {"l1_unstructured", "l1unstructured"},
      {"64-true", "true64"},      {"16-true", "true16"}, {"bf16-true", "truebf16"},
      {"bf16-mixed", "mixedbf16"}};
  const std::string wanted = spellings.contains(json) ? spellings.at(json) : json.get<std::string>();
  const auto same_letter = [](char left, char right) { return std::tolower(left) == std::tolower(right); };
  const auto& names = fulgur::detail::enum_names<Enum>;
  for (std::size_t index = 0; index < names.size(); ++index) {
    if (std::ranges::equal(names[index], wanted, same_letter)) return static_cast<Enum>(index);
  }
  throw std::runtime_error("unknown choice " + json.dump());
}

template <class Options>
Options struct_from_json(Json json) {
  Options options;
  boost::pfr::for_each_field(options, [&]<class Field, class Index>(Field& field, Index) {
    const std::string name(boost::pfr::get_name<Index::value, Options>());
    if (!json.contains(name)) return;
    if (!json[name].is_null() || fulgur::detail::Optional<Field>) field = from_json<Field>(json[name]);
    json.erase(name);
  });
  if (!json.empty()) throw std::runtime_error("unknown options " + json.dump());
  return options;
}

inline fulgur::Duration duration_from_json(const Json& json) {
  if (json.is_string()) return json.get<std::string>();
  const std::map<std::string, double> units{{"weeks", 604'800}, {"days", 86'400}, {"hours", 3'600},
                                            {"minutes", 60},    {"seconds", 1},   {"milliseconds", 1e-3}};
  std::chrono::duration<double> total{};
  for (const auto& [unit, count] : json.items()) total += decltype(total)(units.at(unit) * count.get<double>());
  return total;
}

template <class T>
T from_json(const Json& json) {
  if constexpr (fulgur::detail::Optional<T>) {
    return json.is_null() ? T() : T(from_json<typename T::value_type>(json));
  } else if constexpr (std::is_enum_v<T>) {
    return enum_from_json<T>(json);
  } else if constexpr (std::same_as<T, fulgur::Amount>) {
    return json.is_number_integer() ? T(json.get<std::int64_t>()) : T(json.get<double>());
  } else if constexpr (std::same_as<T, fulgur::Duration>) {
    return duration_from_json(json);
  } else if constexpr (std::same_as<T, fulgur::ValCheckInterval>) {
    return json.is_number() ? T(from_json<fulgur::Amount>(json)) : T(duration_from_json(json));
  } else if constexpr (std::same_as<T, fulgur::optim::PerGroup<double>>) {
    return json.is_array() ? T(json.get<std::vector<double>>()) : T(json.get<double>());
  } else if constexpr (std::same_as<T, std::int64_t>) {
    return json.is_boolean() ? std::int64_t{json.get<bool>()} : json.get<T>();
  } else if constexpr (fulgur::detail::MapLike<T>) {
    T map;
    for (const auto& [key, value] : json.items()) map[std::stoll(key)] = value.template get<typename T::mapped_type>();
    return map;
  } else if constexpr (std::is_aggregate_v<T> && !std::ranges::range<T>) {
    return struct_from_json<T>(json);
  } else {
    return json.get<T>();
  }
}

template <>
inline fulgur::Devices from_json(const Json& json) {
  return json == "auto" ? fulgur::Devices() : fulgur::Devices(json.get<std::int64_t>());
}

template <>
inline fulgur::AcceleratorChoice from_json(const Json& json) {
  return json.get<std::string>();
}

template <>
inline fulgur::Group from_json(const Json& /*json*/) {
  throw std::runtime_error("a scenario can't name a group");
}

template <>
inline fulgur::MpiCommunicator from_json(const Json& /*json*/) {
  throw std::runtime_error("a scenario can't name a communicator");
}

/// Makes whichever of `Classes` the `spec` names, from `leading` arguments and its "args".
template <class Base, class... Classes>
std::shared_ptr<Base> construct(const Json& spec, const auto&... leading) {
  std::shared_ptr<Base> made;
  const auto try_class = [&]<class Class>(std::type_identity<Class>) {
    if (!c10::demangle(typeid(Class).name()).ends_with("::" + spec.at("class").get<std::string>())) return;
    made = std::make_shared<Class>(leading..., from_json<typename Class::Options>(spec.value("args", Json::object())));
  };
  (try_class(std::type_identity<Classes>()), ...);
  if (!made) throw std::runtime_error("unknown class " + spec.at("class").dump());
  return made;
}

}  // namespace parity
