#include "base/name_pattern.h"

#include <algorithm>
#include <fnmatch.h>
#include <set>
#include <vector>

#include "base/messages.h"

namespace fulgur::detail {
namespace {

/// "a", "a.b" and "a.b.c" for "a.b.c".
std::vector<std::string> way_to(const std::string& name) {
  std::vector<std::string> way;
  for (std::size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1))
    way.push_back(name.substr(0, dot));
  way.push_back(name);
  return way;
}

}  // namespace

std::optional<std::string> picked_by(const std::string& pattern, const std::string& name) {
  for (const std::string& outer : way_to(name)) {
    if (::fnmatch(pattern.c_str(), outer.c_str(), 0) == 0) return outer;
  }
  return std::nullopt;
}

void check_ranges(std::string_view option, const std::string& pattern) {
  require(
      ::fnmatch(R"(*\[*[0-9]-[0-9][0-9]*\]*)", pattern.c_str(), 0) != 0,
      "{} has {:?}, but brackets stand for a single digit. Give several patterns, as in layer.[0-9] and layer.1[0-1].",
      option, pattern);
}

std::string better_pattern(const std::string& pattern, std::span<const std::string> names) {
  const std::string bare = pattern.ends_with('.') ? pattern.substr(0, pattern.size() - 1) : pattern;
  for (const std::string& wider : {bare, "*." + bare, '*' + bare + '*'}) {
    const auto is_picked = [&](const std::string& name) { return picked_by(wider, name).has_value(); };
    if (!bare.empty() && std::ranges::any_of(names, is_picked)) return text(" Did you mean {:?}?", wider);
  }
  std::set<std::string> spellings;
  std::vector<std::string> outermost;
  for (const std::string& name : names) {
    const std::vector<std::string> way = way_to(name);
    spellings.insert(way.begin(), way.end());
    for (const std::string_view part : split(name, '.')) spellings.insert(text("*.{}", part));
    const std::string& shown = way[way.size() > 2 ? 1 : 0];
    if (std::ranges::count(outermost, shown) == 0) outermost.push_back(shown);
  }
  const std::string hint = did_you_mean(pattern, std::vector(spellings.begin(), spellings.end()));
  return hint.empty() ? text(" The names start with {}.", some_of(outermost, 12)) : hint;
}

}  // namespace fulgur::detail
