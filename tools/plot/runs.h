#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <fulgur/base/value.h>

#include "plot/curves.h"

namespace fulgur::tool {

/// What a logger left in a run's folder.
struct LoggedRun {
  Curves curves{};
  /// Flat.
  Value::Dict hparams{};
  /// What the config of its latest `fit` says besides, flat too. Unset if it has none.
  std::optional<Value::Dict> settings{};
  /// The `trainer` section of that config; null if it has none.
  Value trainer{};
  /// As much of the path as tells the run from the others.
  std::string name{};
  /// When its curves were last written to.
  std::chrono::system_clock::time_point written{};
};

using Runs = std::vector<const LoggedRun*>;

/// Finds runs and reads them, and then reads what has changed.
class RunReader {
 public:
  /// Each of `paths` is a run's folder, a CSV file of metrics, or a folder with runs at any depth. A folder without
  /// `metrics.csv` is read from its event files.
  RunReader(std::vector<std::filesystem::path> paths, OpenLine open_line);

  /// Returns whether anything has changed. A run that can't be read keeps the curves that it had.
  bool update();

  /// Valid until an update changes something.
  Runs runs() const;
  /// Why a path has no runs.
  const std::vector<std::string>& missing() const { return missing_; }
  /// Why a run can't be read.
  std::vector<std::string> problems() const;
  /// What was left out, though the rest could be read.
  std::vector<std::string> notes() const;

 private:
  /// Files that are read together, as they were then, and what was wrong with them.
  struct Reading {
    std::vector<FileStamp> files{};
    std::vector<std::string> notes{};
  };

  struct Source {
    /// As the user spelt it.
    std::filesystem::path path{};
    LoggedRun run{};
    CsvCurves csv{};
    EventCurves events{};
    Reading curves{};
    Reading settings{};
    std::string problem{};
  };

  bool search();
  bool read_curves(Source& source) const;
  static bool read_settings(Source& source);

  std::vector<std::filesystem::path> paths_;
  OpenLine open_line_;
  /// By their places, and the same in the order in which they were found.
  std::map<std::filesystem::path, Source> by_place_;
  std::vector<Source*> sources_;
  std::vector<std::string> missing_;
  std::vector<std::string> search_notes_;
  std::chrono::steady_clock::time_point next_search_;
};

}  // namespace fulgur::tool
