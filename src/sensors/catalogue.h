#pragma once

#include <array>
#include <span>
#include <string_view>

namespace fulgur::detail {

struct Statistic {
  /// In it, `{N}` stands for a number, `{pool}` for one of `allocator_pools` and `{measure}` for one of
  /// `allocator_measures`.
  std::string_view name;
  std::string_view unit;
  std::string_view source;
  std::string_view meaning;
};

/// In the order of LibTorch's `StatType`.
inline constexpr std::array<std::string_view, 3> allocator_pools{"all", "small_pool", "large_pool"};
inline constexpr std::array<std::string_view, 4> allocator_measures{"current", "peak", "allocated", "freed"};

/// Every device statistic that Fulgur logs.
std::span<const Statistic> catalogue();

}  // namespace fulgur::detail
