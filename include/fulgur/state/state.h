#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulgur/base/value.h>
#include <fulgur/config/from_value.h>

namespace fulgur {

/// A tree of tensors and plain values: what a checkpoint, a `state_dict` or any file of `torch.save` holds. A copy
/// shares its tensors' memory.
///
///     State state = State::Dict{{"count", 3}, {"mean", tensor}};
///     int count = state.at("count").as<int>();
class State {
 public:
  using List = std::vector<State>;
  /// In the order of insertion. Keys are usually text or integers.
  using Dict = std::vector<std::pair<State, State>>;

  struct Tuple {
    List items;
  };

  struct Bytes {
    std::string data;
  };

  /// A Python object, which was described but not made: its class, and the values it would have been made from.
  struct Opaque {
    std::string type;
    List content;
  };

  State() = default;
  State(bool flag) : data_(flag) {}
  template <std::integral Integer>
  State(Integer number) : data_(static_cast<std::int64_t>(number)) {}
  State(double number) : data_(number) {}
  State(std::string text) : data_(std::move(text)) {}
  State(const char* text) : data_(std::string(text)) {}
  /// An undefined tensor is null.
  State(at::Tensor tensor);
  State(List items);
  State(Dict entries);
  State(Tuple tuple);
  State(Bytes bytes);
  State(Opaque object);
  template <std::same_as<Value> Plain>
  State(const Plain& value) : State(from_plain(value)) {}
  template <class T>
  State(const std::optional<T>& maybe) : State(maybe ? State(*maybe) : State()) {}

  /// Describes a plain struct, a container or an enum, as `save_hyperparameters` does. `as` reads it back.
  template <class T>
  static State of(const T& plain) {
    return detail::to_value(plain);
  }

  bool is_null() const { return data_.index() == 0; }

  /// The content if it is a `T`, which is `bool`, `std::int64_t`, `double`, `std::string`, `at::Tensor` or one of the
  /// types above; and otherwise null.
  template <class T>
  const T* get_if() const {
    return std::get_if<T>(&data_);
  }

  template <class T>
  T* get_if() {
    return std::get_if<T>(&data_);
  }

  /// The content as a tensor, number, string, optional, container or plain struct. A tensor without dimensions counts
  /// as a number. Throws if it is something else.
  template <class T>
  T as() const {
    if constexpr (std::same_as<T, at::Tensor>) {
      return tensor();
    } else {
      return detail::read_new<T>(to_plain(), "a value");
    }
  }

  /// The items of a list or tuple, and the entries of a dict. They throw for anything else.
  const List& items() const;
  const Dict& entries() const;

  /// The entry under `key`: null if there is none, or this is no dict.
  const State* find(std::string_view key) const;

  /// The same, but throws.
  const State& at(std::string_view key) const;

  /// The same, but adds the entry. A null state becomes a dict.
  State& operator[](std::string_view key);

  /// Returns whether there was such an entry.
  bool erase(std::string_view key);

 private:
  static State from_plain(const Value& value);
  Value to_plain() const;
  const at::Tensor& tensor() const;

  std::variant<std::monostate, bool, std::int64_t, double, std::string, at::Tensor, List, Dict, Tuple, Bytes, Opaque>
      data_;
};

/// Something whose state goes into checkpoints.
class Stateful {
 public:
  virtual ~Stateful() = default;

  /// Null if there is nothing to keep.
  virtual State state_dict() const { return {}; }

  /// Receives what `state_dict` returned, unless that was null.
  virtual void load_state_dict(const State& /*state*/) {}
};

}  // namespace fulgur
