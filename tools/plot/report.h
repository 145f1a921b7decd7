#pragma once

// What `fulgur plot` shows, in the terminal and on the page alike.

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "plot/axis.h"
#include "plot/best.h"
#include "plot/runs.h"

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
  Runs runs;
  /// The metrics that were chosen, with or without a chart.
  std::vector<std::string> keys;
  /// For those of them where it is known.
  std::map<std::string, Best> best;
  std::vector<Chart> charts;
  /// The hyperparameters in which the runs differ.
  Table differences;
  /// The other hyperparameters, each as its name and its value.
  std::vector<std::pair<std::string, std::string>> shared;
  /// The best value of each metric in `best`, and its step.
  Table best_values;
  /// The last value of each metric, also of those that have too few for a chart.
  Table last_values;
  /// What was asked for and is not in the report, and why.
  std::vector<std::string> problems;
};

/// What the user asks for.
struct Choice {
  /// Keys or patterns. Without any, all metrics but `epoch` are shown, with the losses first.
  std::vector<std::string> metrics{};
  /// Whether "all metrics" includes the statistics of devices.
  bool has_device_keys = true;
  std::vector<BestRule> best{};
  /// The metric whose best value orders the runs; may be empty.
  std::string sort{};
  bool log_scale = false;
};

Report report_on(Runs runs, const Choice& choice);

/// Users' text as valid UTF-8 without control characters.
std::string shown(const std::string& text);

std::string rounded(double number);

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
