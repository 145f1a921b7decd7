#include "plot/report.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <set>

#include "base/messages.h"
#include "base/terminal.h"
#include "config/json.h"
#include "loggers/keys.h"
#include "plot/progress.h"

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

std::vector<std::string> logged_keys(const Runs& runs) {
  std::set<std::string> keys;
  for (const LoggedRun* run : runs) {
    for (const auto& [key, points] : run->curves) keys.insert(key);
  }
  return {keys.begin(), keys.end()};
}

/// A key that has wildcards in it stands for itself alone. If nothing matches, `report` gets a problem.
std::vector<std::string> matching(const std::string& pattern, const std::vector<std::string>& logged, Report& report) {
  if (std::ranges::binary_search(logged, pattern)) return {pattern};
  std::vector<std::string> keys = logged;
  std::erase_if(keys, [&](const std::string& key) { return !matches(pattern, key); });
  if (keys.empty()) {
    report.problems.push_back(text("{:?} was never logged. Logged keys: {}.{}", pattern, detail::join(logged),
                                   detail::did_you_mean(pattern, logged)));
  }
  return keys;
}

void choose_keys(const Choice& choice, const std::vector<std::string>& logged, Report& report) {
  std::vector<std::string>& keys = report.keys;
  for (const std::string& pattern : choice.metrics) {
    for (const std::string& key : matching(pattern, logged, report)) {
      if (std::ranges::count(keys, key) == 0) keys.push_back(key);
    }
  }
  if (!choice.metrics.empty()) return;
  std::ranges::copy_if(logged, std::back_inserter(keys), [&](const std::string& key) {
    return key != "epoch" && (choice.has_device_keys || !is_device_key(key));
  });
  std::ranges::stable_partition(keys, [](const std::string& key) { return key.find("loss") != std::string::npos; });
}

/// Puts the best run first, and those without a value last. The metric joins the report's.
void sort_runs(const Choice& choice, const std::vector<std::string>& logged, Report& report) {
  const std::vector<std::string> keys = matching(choice.sort, logged, report);
  if (keys.size() > 1) report.problems.push_back(text("--sort takes one metric. Name one of {}.", detail::join(keys)));
  if (keys.size() != 1) return;
  const std::string& key = keys.front();
  const std::optional<Best> best = best_for(key, choice.best, report.runs);
  if (!best) {
    return report.problems.push_back(
        text("can't tell whether {0:?} is better lower or higher. Add --best '{0}=min' or --best '{0}=max'.", key));
  }
  std::map<const LoggedRun*, double> costs;
  for (const LoggedRun* run : report.runs) {
    const std::optional<Point> point = best_point(*run, key, *best);
    costs[run] = point ? point->value * (best == Best::Min ? 1 : -1) : std::numeric_limits<double>::infinity();
  }
  std::ranges::stable_sort(report.runs, {}, [&](const LoggedRun* run) { return costs.at(run); });
  if (std::ranges::count(report.keys, key) == 0) report.keys.push_back(key);
}

std::optional<Chart> chart_of(const std::string& key, const Runs& runs, bool log_scale) {
  std::vector<Curve> curves;
  Range steps;
  Range values;
  std::size_t gaps = 0;
  for (std::size_t run = 0; run < runs.size(); ++run) {
    const auto found = runs[run]->curves.find(key);
    if (found == runs[run]->curves.end()) continue;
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

/// `name`, and what `cell` makes of each run.
std::vector<std::string> row_of(std::string name, const Runs& runs, const auto& cell) {
  std::vector<std::string> row{std::move(name)};
  for (const LoggedRun* run : runs) row.push_back(cell(*run));
  return row;
}

Table table_with_header(const std::string& subject, const Runs& runs) {
  return {row_of(subject, runs, [](const LoggedRun& run) { return run.name; })};
}

void add_values(const std::string& key, std::optional<Best> best, Report& report) {
  report.last_values.push_back(row_of(key, report.runs, [&](const LoggedRun& run) {
    return run.curves.contains(key) ? rounded(run.curves.at(key).back().value) : absent;
  }));
  if (!best) return;
  report.best.emplace(key, *best);
  const std::string name = text("{} ({})", key, best == Best::Min ? "min" : "max");
  report.best_values.push_back(row_of(name, report.runs, [&](const LoggedRun& run) {
    const std::optional<Point> point = best_point(run, key, *best);
    return point ? text("{} at {:.0f}", rounded(point->value), point->step) : absent;
  }));
}

/// A config has scores of settings, so only those count in which the runs that have one differ.
std::set<std::string> differing_settings(const Runs& runs) {
  std::map<std::string, std::vector<Value>> by_name;
  std::ptrdiff_t configs = 0;
  for (const LoggedRun* run : runs) {
    if (!run->settings) continue;
    ++configs;
    for (const auto& [name, value] : *run->settings) by_name[name].push_back(value);
  }
  std::set<std::string> names;
  for (const auto& [name, values] : by_name) {
    if (std::ranges::count(values, values.front()) != configs) names.insert(name);
  }
  return names;
}

void compare_hparams(Report& report) {
  const Runs& runs = report.runs;
  std::map<std::string, std::vector<const Value*>> by_name;
  const std::set<std::string> differing = differing_settings(runs);
  for (std::size_t run = 0; run < runs.size(); ++run) {
    for (const auto& [name, value] : runs[run]->hparams)
      by_name.try_emplace(name, runs.size()).first->second[run] = &value;
    if (!runs[run]->settings) continue;
    for (const auto& [name, value] : *runs[run]->settings) {
      if (differing.contains(name)) by_name.try_emplace(name, runs.size()).first->second[run] = &value;
    }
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

Report report_on(Runs runs, const Choice& choice) {
  Report report;
  report.runs = std::move(runs);
  const std::vector<std::string> logged = logged_keys(report.runs);
  if (logged.empty()) {
    report.problems.emplace_back("nothing has been logged yet. Wait for the first row, or lower log_every_n_steps.");
    return report;
  }
  choose_keys(choice, logged, report);
  for (const BestRule& rule : choice.best) matching(rule.pattern, logged, report);
  if (!choice.sort.empty()) sort_runs(choice, logged, report);

  report.differences = table_with_header("Hyperparameter", report.runs);
  report.best_values = table_with_header("Best value, at step", report.runs);
  report.last_values = table_with_header("Last value", report.runs);
  compare_hparams(report);
  for (const std::string& key : report.keys) {
    if (auto chart = chart_of(key, report.runs, choice.log_scale)) report.charts.push_back(*std::move(chart));
    add_values(key, best_for(key, choice.best, report.runs), report);
  }
  return report;
}

std::string shown(const std::string& text) { return detail::printable(detail::as_utf8(text)); }

std::string rounded(double number) { return text("{:.5g}", number); }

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
