#pragma once

#include <algorithm>
#include <ranges>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <variant>
#include <vector>

#include <ATen/core/Tensor.h>
#include <boost/pfr/core.hpp>

#include <fulgur/config/to_value.h>

namespace torch::data {
template <typename Data, typename Target>
struct Example;
}

namespace fulgur {

/// Fulgur finds the tensors in plain structs, tuples, containers, maps, optionals, variants and `torch::data::Example`
/// by itself. For any other class that holds tensors, list its members:
///
///     template <>
///     struct fulgur::BatchTraits<Graph> {
///       static auto members(Graph& graph) { return std::tie(graph.nodes, graph.edges); }
///     };
template <class T>
struct BatchTraits {};

template <class Data, class Target>
struct BatchTraits<torch::data::Example<Data, Target>> {
  static auto members(torch::data::Example<Data, Target>& example) {
    if constexpr (std::is_void_v<Target>) {
      return std::tie(example.data);
    } else {
      return std::tie(example.data, example.target);
    }
  }
};

namespace detail {

/// A hashed map's order depends on its history, so its entries are sorted by key.
template <MapLike Map>
auto entries_in_order(Map& map) {
  std::vector<typename Map::value_type*> entries;
  entries.reserve(map.size());
  for (auto& entry : map) entries.push_back(&entry);
  if constexpr (requires { map.hash_function(); }) {
    std::ranges::sort(entries, [](auto* left, auto* right) { return left->first < right->first; });
  }
  return entries;
}

/// Those of a number, a text or a row of numbers; none for anything else.
template <class T>
std::span<const std::byte> plain_bytes(const T& value) {
  if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    return std::as_bytes(std::span(&value, 1));
  } else if constexpr (requires {
                         requires std::ranges::contiguous_range<const T> &&
                                      std::is_arithmetic_v<std::ranges::range_value_t<T>>;
                       }) {
    return std::as_bytes(std::span(value));
  } else {
    return {};
  }
}

/// Which of its forms an optional, a variant or a tensor that may be undefined has.
enum class Alternative : std::size_t {};

/// Calls `on_tensor` for each defined tensor in `value`, `on_texts` for each vector of strings, and `on_other` with the
/// type and the bytes of everything else. Values of the same shape are walked in the same order.
template <class T, class OnTensor, class OnTexts, class OnOther>
void walk(T& value, const OnTensor& on_tensor, const OnTexts& on_texts, const OnOther& on_other) {
  const auto enter = [&](auto&... members) { (walk(members, on_tensor, on_texts, on_other), ...); };
  [[maybe_unused]] const auto choose = [&](std::size_t index) { on_other(typeid(Alternative), plain_bytes(index)); };
  if constexpr (std::same_as<T, at::Tensor>) {
    value.defined() ? on_tensor(value) : choose(0);
  } else if constexpr (std::same_as<T, std::vector<std::string>>) {
    on_texts(value);
  } else if constexpr (requires { BatchTraits<T>::members(value); }) {
    std::apply(enter, BatchTraits<T>::members(value));
  } else if constexpr (Optional<T>) {
    value ? enter(*value) : choose(0);
  } else if constexpr (requires { value.valueless_by_exception(); }) {
    choose(value.index());
    std::visit(enter, value);
  } else if constexpr (MapLike<T>) {
    for (auto* entry : entries_in_order(value)) enter(entry->second);
  } else if constexpr (!TextLike<T> && requires { requires std::is_class_v<std::ranges::range_value_t<T>>; }) {
    for (auto& item : value) enter(item);
  } else if constexpr (!std::ranges::range<T> && TupleLike<T>) {
    std::apply(enter, value);
  } else if constexpr (!std::ranges::range<T> && std::is_aggregate_v<T>) {
    boost::pfr::for_each_field(value, [&](auto& field) { enter(field); });
  } else {
    on_other(typeid(T), plain_bytes(value));
  }
}

/// Adds the address of each tensor in `value`, defined or not. Returns whether every `T` consists of just these, so
/// that a value can be made again from its tensors.
template <class T>
bool find_slots(T& value, std::vector<at::Tensor*>& slots) {
  bool is_fixed = true;
  const auto enter = [&](auto&... members) { ((is_fixed = find_slots(members, slots) && is_fixed), ...); };
  if constexpr (std::same_as<T, at::Tensor>) {
    slots.push_back(&value);
  } else if constexpr (requires { BatchTraits<T>::members(value); }) {
    std::apply(enter, BatchTraits<T>::members(value));
    is_fixed =
        is_fixed && sizeof(T) == sizeof(at::Tensor) * std::tuple_size_v<decltype(BatchTraits<T>::members(value))>;
  } else if constexpr (!std::ranges::range<T> && TupleLike<T>) {
    std::apply(enter, value);
  } else if constexpr (!std::ranges::range<T> && std::is_aggregate_v<T>) {
    boost::pfr::for_each_field(value, [&](auto& field) { enter(field); });
  } else {
    is_fixed = false;
  }
  return is_fixed;
}

}  // namespace detail
}  // namespace fulgur
