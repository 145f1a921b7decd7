#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include <fulgur/base/value.h>

namespace fulgur::tool {

struct Point {
  double step;
  double value;
};

/// What a logger left in a run's folder.
struct LoggedRun {
  /// By key, in the order of logging. None is empty.
  std::map<std::string, std::vector<Point>> curves{};
  /// Flat.
  Value::Dict hparams{};
  /// As much of the path as tells the run from the others.
  std::string name{};
};

/// Each of `paths` is a run's folder, a CSV file of metrics, or a folder of runs. A folder without `metrics.csv` is
/// read from its event files.
std::vector<LoggedRun> read_runs(std::span<const std::filesystem::path> paths);

}  // namespace fulgur::tool
