#include "plot/screen.h"

#include <algorithm>
#include <numeric>

#include "base/text.h"

namespace fulgur::tool {
namespace {

using detail::text;
using Lines = std::vector<std::string>;

constexpr std::size_t least_chart_width = 38;
/// Four rows of dots, with the title above them, and the axis, its labels and the values below.
constexpr std::size_t chart_frame = 4;
constexpr std::size_t least_chart_height = chart_frame + 4;
constexpr std::size_t most_chart_height = chart_frame + 20;

std::size_t divided_up(std::size_t count, std::size_t size) { return (count + size - 1) / size; }

/// `line` cut to `width` columns, and how many it then has. Colours take none.
std::pair<std::string, std::size_t> clipped(std::string_view line, std::size_t width) {
  std::size_t columns = 0;
  std::size_t last_start = 0;
  for (std::size_t i = 0; i < line.size(); ++i) {
    if (line[i] == '\x1b') {
      i = line.find('m', i);
    } else if ((static_cast<unsigned char>(line[i]) & 0xC0U) != 0x80U) {
      if (columns == width) {
        const bool has_colors = line.find('\x1b') != std::string_view::npos;
        return {text("{}…{}", line.substr(0, last_start), has_colors ? "\x1b[0m" : ""), width};
      }
      ++columns;
      last_start = i;
    }
  }
  return {std::string(line), columns};
}

/// Adds `items` to `lines`, as many to a line as fit.
void add_wrapped(Lines& lines, const std::vector<std::string>& items, std::string_view separator,
                 std::string_view indent, std::size_t width) {
  for (const std::string& item : items) {
    const bool is_first = &item == &items.front();
    const std::string longer = is_first ? "" : text("{}{}{}", lines.back(), separator, item);
    if (!is_first && clipped(longer, width + 1).second <= width) {
      lines.back() = longer;
    } else {
      lines.push_back(text("{}{}", indent, item));
    }
  }
}

/// Cuts `lines` to a rectangle, and marks where it did.
Lines fitted(Lines lines, std::size_t width, std::size_t height) {
  if (lines.size() > height) {
    lines.resize(height);
    if (height > 0) lines.back() += " …";
  }
  for (std::string& line : lines) line = clipped(line, width).first;
  return lines;
}

/// The last value of each run, and its best.
std::string values_of(const std::string& key, const Report& report, const Pens& pens) {
  std::vector<std::string> values;
  for (std::size_t run = 0; run < report.runs.size(); ++run) {
    const LoggedRun& logged = *report.runs[run];
    if (!logged.curves.contains(key)) continue;
    std::string& value = values.emplace_back(report.runs.size() > 1 ? pens.sample(run) + ' ' : "");
    value += rounded(logged.curves.at(key).back().value);
    if (!report.best.contains(key)) continue;
    if (const auto best = best_point(logged, key, report.best.at(key)))
      value += text(" (best {})", rounded(best->value));
  }
  return detail::join(values, "  ");
}

Lines grid_of(std::span<const Chart> charts, std::size_t across, std::size_t chart_height, const Report& report,
              const TerminalStyle& style) {
  const Pens pens(report, style);
  const std::size_t width = (style.width + 2) / across - 2;
  Lines lines(divided_up(charts.size(), across) * chart_height);
  for (std::size_t i = 0; i < charts.size(); ++i) {
    Drawing drawing = drawn(charts[i], pens, width, static_cast<int>(chart_height - chart_frame));
    drawing.lines.push_back(std::string(drawing.indent, ' ') + values_of(charts[i].key, report, pens));
    for (std::size_t row = 0; row < chart_height; ++row) {
      const auto [part, columns] = clipped(drawing.lines[row], width);
      lines[i / across * chart_height + row] += part + std::string((i + 1) % across > 0 ? width + 2 - columns : 0, ' ');
    }
  }
  for (std::string& line : lines) line.erase(line.find_last_not_of(' ') + 1);
  return lines;
}

}  // namespace

Lines status_lines(const Report& report, const Paces& paces, const std::vector<std::string>& messages,
                   const TerminalStyle& style, std::size_t height) {
  const Runs& runs = report.runs;
  std::vector<std::size_t> listed(runs.size());
  std::iota(listed.begin(), listed.end(), 0);
  std::ranges::stable_sort(listed, std::greater{}, [&](std::size_t run) { return runs[run]->written; });
  listed.resize(std::min(listed.size(), std::max<std::size_t>(1, height / 5)));
  std::ranges::sort(listed);

  Lines lines;
  const Pens pens(report, style);
  for (const std::size_t run : listed) {
    std::vector<std::string> progress = progress_of(*runs[run], paces.at(runs[run]->name));
    progress.front() = text("{} {}: {}", pens.sample(run), shown(runs[run]->name), progress.front());
    const std::size_t first = lines.size();
    add_wrapped(lines, progress, ", ", "  ", style.width);
    lines[first].erase(0, 2);
    std::vector<std::string> readings = device_readings(*runs[run]);
    std::ranges::transform(readings, readings.begin(), shown);
    add_wrapped(lines, readings, "   ", "  ", style.width);
  }
  if (listed.size() < runs.size()) lines.push_back(text("  and {} older", runs.size() - listed.size()));

  Lines top;
  for (const std::string& message : messages) {
    std::vector<std::string> words;
    for (const std::string_view word : detail::split(message, ' ')) words.push_back(shown(std::string(word)));
    add_wrapped(top, words, " ", "", style.width);
  }
  if (!runs.empty()) top = fitted(std::move(top), style.width, height / 4);
  lines.insert(lines.begin(), top.begin(), top.end());
  return fitted(std::move(lines), style.width, divided_up(height, 2));
}

Lines chart_lines(const Report& report, const TerminalStyle& style, std::size_t height) {
  const std::size_t most_across = (style.width + 2) / (least_chart_width + 2);
  // Two lines are kept for the metrics that get no chart.
  const std::size_t most_down = (std::max<std::size_t>(height, 2) - 2) / least_chart_height;
  const auto charts = std::span(report.charts).first(std::min(report.charts.size(), most_across * most_down));

  std::vector<std::string> others;
  for (const std::string& key : report.keys) {
    if (std::ranges::count(charts, key, &Chart::key) == 0)
      others.push_back(text("{}: {}", shown(key), values_of(key, report, Pens(report, style))));
  }
  Lines below;
  add_wrapped(below, others, "   ", "", style.width);
  if (charts.empty()) return fitted(std::move(below), style.width, height);

  const std::size_t across = divided_up(charts.size(), most_down);
  const std::size_t down = divided_up(charts.size(), across);
  below = fitted(std::move(below), style.width, height - down * least_chart_height);
  Lines lines = grid_of(charts, across, std::min((height - below.size()) / down, most_chart_height), report, style);
  lines.insert(lines.end(), below.begin(), below.end());
  return lines;
}

std::string log_line(const Report& report, std::size_t run, const Pace& pace) {
  const LoggedRun& logged = *report.runs[run];
  std::vector<std::string> parts = progress_of(logged, pace);
  for (const std::string& key : report.keys) {
    if (logged.curves.contains(key)) parts.push_back(text("{}={}", key, rounded(logged.curves.at(key).back().value)));
  }
  std::ranges::move(device_readings(logged), std::back_inserter(parts));
  return shown(text("{}: {}", logged.name, detail::join(parts)));
}

}  // namespace fulgur::tool
