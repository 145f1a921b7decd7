#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <utility>
#include <vector>

namespace fulgur {

/// The devices of a node to run on, with one process each: a count such as `2`, or a list of indices such as `{0, 2}`.
/// By default, it is one for each process that a launcher has started, or else all GPUs, or else one CPU process.
class Devices {
 public:
  Devices() = default;

  /// -1 is the default.
  template <std::integral Count>
  Devices(Count count) {
    if (std::cmp_not_equal(count, -1)) count_ = count;
  }

  Devices(std::initializer_list<std::int64_t> indices) : Devices(std::vector(indices)) {}
  Devices(std::vector<std::int64_t> indices) : count_(std::ssize(indices)), indices_(std::move(indices)) {}

  std::optional<std::int64_t> count() const { return count_; }

  /// Empty unless a list was given.
  const std::vector<std::int64_t>& indices() const { return indices_; }

  bool operator==(const Devices&) const = default;

 private:
  std::optional<std::int64_t> count_;
  std::vector<std::int64_t> indices_;
};

}  // namespace fulgur
