#pragma once

// Whether a metric is better lower or higher, and where a curve is at its best.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plot/runs.h"

namespace fulgur::tool {

enum class Best { Min, Max };

/// What the user said with `--best`.
struct BestRule {
  std::string pattern;
  Best best;
};

/// Whether `key` is `pattern` itself, or fits it as a shell's wildcards would. `*` matches slashes too.
bool matches(const std::string& pattern, const std::string& key);

/// By the last of `rules` that matches, else by the callbacks that monitor `key`, else by the words in it. Unknown if
/// the callbacks or the words disagree.
std::optional<Best> best_for(const std::string& key, std::span<const BestRule> rules, const Runs& runs);

/// The first point with the best finite value.
std::optional<Point> best_point(const LoggedRun& run, const std::string& key, Best best);

}  // namespace fulgur::tool
