#pragma once

// What `fulgur plot` shows, in the terminal and on the page alike.

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "plot_axis.h"
#include "plot_runs.h"

namespace fulgur::tool {

/// One run's values of one metric.
struct Curve {
  /// Its place in `Report::runs`.
  std::size_t run;
  std::span<const Point> points;
};

struct Chart {
  std::string key;
  std::vector<Curve> curves;
  Axis steps;
  Axis values;
  /// Such as "log scale"; may be empty.
  std::string remark;
};

/// A header, and rows that have a name and then a cell for each run.
using Table = std::vector<std::vector<std::string>>;

/// Points into the runs that it was made from.
struct Report {
  std::vector<std::string> runs;
  std::vector<Chart> charts;
  /// The hyperparameters in which the runs differ.
  Table differences;
  /// The other hyperparameters, each as its name and its value.
  std::vector<std::pair<std::string, std::string>> shared;
  /// The last value of each metric, also of those that have too few for a chart.
  Table last_values;
};

/// Without `keys`, it has all metrics but `epoch`, with the losses first.
Report report_on(std::span<const LoggedRun> runs, std::vector<std::string> keys, bool log_scale);

/// A place in a chart: from 0 to 1, rightward and upward.
struct Spot {
  double x;
  double y;
};

/// The lines that draw `curve`. One ends at a value that isn't finite, and where the steps go back. Within each of
/// `columns`, only the lowest and highest of the points between the ends remain, so that spikes stay visible.
std::vector<std::vector<Spot>> lines_of(const Chart& chart, const Curve& curve, int columns);

/// The last, the lowest and the highest value, as text.
std::string describe(const Curve& curve);

}  // namespace fulgur::tool
