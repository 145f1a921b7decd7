#include "plot_report.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <set>

#include "base/messages.h"
#include "base/terminal.h"
#include "loggers/keys.h"

namespace fulgur::tool {
namespace {

using detail::text;

constexpr const char* absent = "-";

struct Range {
  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();

  void add(double number) {
    low = std::min(low, number);
    high = std::max(high, number);
  }
  bool empty() const { return low > high; }
};

std::string rounded(double number) { return text("{:.5g}", number); }

std::vector<std::string> chosen_keys(std::span<const LoggedRun> runs, std::vector<std::string> wanted) {
  std::set<std::string> logged;
  for (const LoggedRun& run : runs) {
    for (const auto& [key, points] : run.curves) logged.insert(key);
  }
  std::vector<std::string> keys(logged.begin(), logged.end());
  detail::require(!keys.empty(),
                  "plot: nothing has been logged yet. Wait for the first row, or lower log_every_n_steps.");
  for (const std::string& key : wanted) {
    detail::require(logged.contains(key), "plot: {:?} was never logged. Logged keys: {}.{}", key,
                    detail::printable(detail::join(keys)), detail::did_you_mean(key, keys));
  }
  if (!wanted.empty()) return wanted;
  std::erase(keys, "epoch");
  std::ranges::stable_partition(keys, [](const std::string& key) { return key.find("loss") != std::string::npos; });
  return keys;
}

std::optional<Chart> chart_of(const std::string& key, std::span<const LoggedRun> runs, bool log_scale) {
  std::vector<Curve> curves;
  Range steps;
  Range values;
  std::size_t gaps = 0;
  for (std::size_t run = 0; run < runs.size(); ++run) {
    const auto found = runs[run].curves.find(key);
    if (found == runs[run].curves.end()) continue;
    curves.push_back({run, found->second});
    for (const auto& [step, value] : found->second) {
      steps.add(step);
      if (std::isfinite(value)) {
        values.add(value);
      } else {
        ++gaps;
      }
    }
  }
  const auto is_single = [](const Curve& curve) { return curve.points.size() == 1; };
  if (values.empty() || std::ranges::all_of(curves, is_single)) return std::nullopt;

  // A run logs its first row a little after step 0.
  if (steps.low < steps.high / 10) steps.add(0);
  const bool is_log = log_scale && values.low > 0;
  std::vector<std::string> remarks;
  if (is_log) remarks.emplace_back("log scale");
  if (gaps > 0) remarks.push_back(text("{} NaN or infinite, not drawn", gaps));
  return Chart{.key = key,
               .curves = std::move(curves),
               .steps = {steps.low, steps.high, Axis::Scale::Whole},
               .values = {values.low, values.high, is_log ? Axis::Scale::Log : Axis::Scale::Linear},
               .remark = detail::join(remarks, "; ")};
}

Table table_with_header(const std::string& subject, std::vector<std::string> runs) {
  runs.insert(runs.begin(), subject);
  return {std::move(runs)};
}

void compare_hparams(std::span<const LoggedRun> runs, Report& report) {
  std::map<std::string, std::vector<const Value*>> by_name;
  for (std::size_t run = 0; run < runs.size(); ++run) {
    for (const auto& [name, value] : runs[run].hparams)
      by_name.try_emplace(name, runs.size()).first->second[run] = &value;
  }
  for (const auto& [name, values] : by_name) {
    std::vector<std::string> row{name};
    for (const Value* value : values) row.push_back(value ? detail::hyperparameter_text(*value) : absent);
    if (std::ranges::count(values, nullptr) == 0 &&
        std::count(row.begin() + 1, row.end(), row[1]) == std::ssize(runs)) {
      report.shared.emplace_back(name, row[1]);
    } else {
      report.differences.push_back(std::move(row));
    }
  }
}

std::vector<Spot> thinned(const std::vector<Spot>& line, int columns) {
  const auto column_of = [columns](const Spot& spot) { return static_cast<int>(spot.x * columns); };
  std::vector<Spot> kept{line.front()};
  if (line.size() == 1) return kept;
  for (auto start = line.begin() + 1, last = line.end() - 1; start != last;) {
    const auto end = std::find_if(start, last, [&](const Spot& spot) { return column_of(spot) != column_of(*start); });
    const auto [lowest, highest] = std::ranges::minmax_element(start, end, {}, &Spot::y);
    kept.push_back(*std::min(lowest, highest));
    if (lowest != highest) kept.push_back(*std::max(lowest, highest));
    start = end;
  }
  kept.push_back(line.back());
  return kept;
}

}  // namespace

Report report_on(std::span<const LoggedRun> runs, std::vector<std::string> keys, bool log_scale) {
  Report report;
  for (const LoggedRun& run : runs) report.runs.push_back(run.name);
  report.differences = table_with_header("Hyperparameter", report.runs);
  compare_hparams(runs, report);
  report.last_values = table_with_header("Last value", report.runs);
  for (const std::string& key : chosen_keys(runs, std::move(keys))) {
    if (auto chart = chart_of(key, runs, log_scale)) report.charts.push_back(*std::move(chart));
    std::vector<std::string>& row = report.last_values.emplace_back(1, key);
    for (const LoggedRun& run : runs) {
      row.push_back(run.curves.contains(key) ? rounded(run.curves.at(key).back().value) : absent);
    }
  }
  return report;
}

std::vector<std::vector<Spot>> lines_of(const Chart& chart, const Curve& curve, int columns) {
  std::vector<std::vector<Spot>> lines;
  std::optional<double> previous_step;
  for (const auto& [step, value] : curve.points) {
    if (!std::isfinite(value)) {
      previous_step.reset();
      continue;
    }
    if (!previous_step || step < *previous_step) lines.emplace_back();
    lines.back().push_back({chart.steps.place(step), chart.values.place(value)});
    previous_step = step;
  }
  for (std::vector<Spot>& line : lines) line = thinned(line, columns);
  return lines;
}

std::string describe(const Curve& curve) {
  Range range;
  for (const Point& point : curve.points) range.add(point.value);
  const std::string last = "last " + rounded(curve.points.back().value);
  return range.empty() ? last : text("{}, min {}, max {}", last, rounded(range.low), rounded(range.high));
}

}  // namespace fulgur::tool
