#pragma once

#include <concepts>
#include <cstdint>
#include <string>

namespace fulgur {

/// A count when made from an integer, and a fraction of the whole when made from a decimal: `1` is one batch and `1.0`
/// is all of them.
class Amount {
 public:
  template <std::integral Count>
  constexpr Amount(Count count) : value_(static_cast<double>(count)), is_count_(true) {}

  /// A whole number above one, such as `1e3`, can only mean a count, and is taken as one.
  Amount(double fraction);

  constexpr bool is_count() const { return is_count_; }
  constexpr double value() const { return value_; }

  /// How many of `total` this is: never more than all, and rounded down.
  std::int64_t of(std::int64_t total) const;

  /// `3` or `0.5`, as it would be written in a program.
  std::string to_string() const;

  bool operator==(const Amount&) const = default;

 private:
  double value_;
  bool is_count_;
};

}  // namespace fulgur
