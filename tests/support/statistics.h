#pragma once

#include <algorithm>

#include "sensors/catalogue.h"

namespace fulgur::detail {

/// Removes `prefix` from `text` if it is there.
inline bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

inline bool matches_statistic(std::string_view name, std::string_view key) {
  const auto take_one_of = [&key](std::span<const std::string_view> words) {
    return std::ranges::any_of(words, [&key](std::string_view word) { return take_prefix(key, word); });
  };
  if (take_prefix(name, "{pool}")) return take_one_of(allocator_pools) && matches_statistic(name, key);
  if (take_prefix(name, "{measure}")) return take_one_of(allocator_measures) && matches_statistic(name, key);
  if (take_prefix(name, "{N}")) {
    const std::size_t digits = std::min(key.find_first_not_of("0123456789"), key.size());
    return digits > 0 && matches_statistic(name, key.substr(digits));
  }
  if (name.empty()) return key.empty();
  const std::string_view literal = name.substr(0, name.find('{', 1));
  return take_prefix(key, literal) && matches_statistic(name.substr(literal.size()), key);
}

/// The entry that describes `key`, or null if the catalogue lacks it. `key` comes without a callback's prefix.
inline const Statistic* find_statistic(std::string_view key) {
  const auto entries = catalogue();
  const auto entry =
      std::ranges::find_if(entries, [key](const Statistic& one) { return matches_statistic(one.name, key); });
  return entry == entries.end() ? nullptr : &*entry;
}

}  // namespace fulgur::detail
