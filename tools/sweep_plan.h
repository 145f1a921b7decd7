// From the words of `fulgur sweep` to the commands of its runs.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "cli/schema.h"

namespace fulgur::tool {

inline constexpr std::size_t max_sweep_runs = 1000;

struct PlannedRun {
  /// One for each varied option, as a flag takes it.
  std::vector<std::string> values{};
  /// Those of `fulgur`, from "fit" on.
  std::vector<std::string> arguments{};
  /// The same for every command with the same settings and the same content in its files.
  std::string key{};
  /// The folder in which its logger makes `version_N`.
  std::filesystem::path versions{};
};

struct SweepPlan {
  /// Such as "optimizer.lr".
  std::vector<std::string> options{};
  /// The last option varies fastest.
  std::vector<PlannedRun> runs{};

  /// As in "--optimizer.lr 0.1 --data.batch_size 8".
  std::string flags_of(const PlannedRun& run) const;
};

/// `arguments` are the flags of a fit, with `--vary OPTION VALUES` among them. This reads the config of every run, so
/// that a mistake in the last doesn't wait for the others.
SweepPlan plan_sweep(const std::vector<std::string>& arguments, const detail::Schema& schema);

}  // namespace fulgur::tool
