#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace fulgur {

/// Numbers by name, as loggers receive them and as `validate` and `test` return them.
using Scalars = std::map<std::string, double, std::less<>>;

/// A tree of plain values, such as hyperparameters: null, `bool`, `std::int64_t`, `double`, `std::string`, `List` or
/// `Dict`.
class Value {
 public:
  using List = std::vector<Value>;
  using Dict = std::vector<std::pair<std::string, Value>>;  ///< In the order of insertion.

  Value() = default;
  Value(bool flag) : data_(flag) {}
  template <std::integral Integer>
  Value(Integer number) : data_(static_cast<std::int64_t>(number)) {}
  Value(double number) : data_(number) {}
  Value(std::string text) : data_(std::move(text)) {}
  Value(const char* text) : data_(std::string(text)) {}
  Value(List items);
  Value(Dict entries);

  bool is_null() const { return data_.index() == 0; }

  /// The content if it is a `T`, and otherwise null.
  template <class T>
  const T* get_if() const {
    return std::get_if<T>(&data_);
  }

  /// The entry under `key` if this is a `Dict` that has one, and otherwise null.
  const Value* find(std::string_view key) const;

  bool operator==(const Value& other) const;

 private:
  std::variant<std::monostate, bool, std::int64_t, double, std::string, List, Dict> data_;
};

}  // namespace fulgur
