#include "plot_terminal.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/terminal.h"
#include "base/text.h"

namespace fulgur::tool {
namespace {

using detail::printable;
using detail::text;

constexpr int chart_rows = 13;
constexpr std::array ansi_colors{34, 33, 32, 31, 35, 36};
constexpr std::string_view symbols = "*o+x#@%&=~abcdefghijklmnpqrstuvwyz";

/// How the runs are told apart.
struct Pens {
  bool color;
  bool dots;

  /// `mask` has the bits of a Braille pattern.
  std::string mark(std::size_t run, unsigned mask) const {
    const std::string glyph =
        dots ? std::string{'\xE2', static_cast<char>(0xA0U | mask >> 6U), static_cast<char>(0x80U | (mask & 0x3FU))}
             : std::string(1, symbols[run % symbols.size()]);
    return color ? text("\x1b[{}m{}\x1b[0m", ansi_colors.at(run % ansi_colors.size()), glyph) : glyph;
  }
};

/// Characters of 2 by 4 dots each. One belongs to the run that drew on it last.
class Canvas {
 public:
  explicit Canvas(int columns) : columns_(columns), cells_(chart_rows, std::vector<Cell>(columns)) {}

  int dot_x(double place) const { return static_cast<int>(std::lround(place * (2 * columns_ - 1))); }
  static int dot_y(double place) { return static_cast<int>(std::lround((1 - place) * (4 * chart_rows - 1))); }

  void draw(Spot from, Spot to, std::size_t run) {
    constexpr std::array<std::array<unsigned, 2>, 4> bits{{{0x01, 0x08}, {0x02, 0x10}, {0x04, 0x20}, {0x40, 0x80}}};
    const int length = std::max({1, std::abs(dot_x(to.x) - dot_x(from.x)), std::abs(dot_y(to.y) - dot_y(from.y))});
    for (int i = 0; i <= length; ++i) {
      const double share = static_cast<double>(i) / length;
      const int x = dot_x(std::lerp(from.x, to.x, share));
      const int y = dot_y(std::lerp(from.y, to.y, share));
      Cell& cell = cells_.at(y / 4).at(x / 2);
      cell = {.mask = (cell.run == run ? cell.mask : 0) | bits.at(y % 4).at(x % 2), .run = run};
    }
  }

  std::string row(int index, const Pens& pens) const {
    std::string line;
    for (const Cell& cell : cells_.at(index)) line += cell.mask == 0 ? " " : pens.mark(cell.run, cell.mask);
    line.erase(line.find_last_not_of(' ') + 1);
    return line;
  }

 private:
  struct Cell {
    unsigned mask = 0;
    std::size_t run = 0;
  };

  int columns_;
  std::vector<std::vector<Cell>> cells_;
};

std::string step_axis(const Chart& chart, const Canvas& canvas, int columns, std::size_t margin) {
  std::vector<std::string> rule(columns, "─");
  std::string labels;
  for (const Tick& tick : chart.steps.ticks(std::max(2, columns / 14))) {
    const int column = canvas.dot_x(tick.place) / 2;
    const int length = static_cast<int>(tick.label.size());
    const int start = std::max(0, std::min(column - length / 2, columns - length));
    if (!labels.empty() && start <= std::ssize(labels)) continue;
    rule.at(column) = "┬";
    labels.resize(start, ' ');
    labels += tick.label;
  }
  return text("{:{}} └{}\n{:>{}}  {}\n", "", margin, detail::join(rule, ""), "step", margin, labels);
}

std::string drawn(const Chart& chart, const Report& report, const Pens& pens, std::size_t width) {
  std::array<std::string, chart_rows> labels;
  std::size_t margin = 6;
  for (const Tick& tick : chart.values.ticks(4)) {
    labels.at(Canvas::dot_y(tick.place) / 4) = tick.label;
    margin = std::max(margin, tick.label.size());
  }
  const int columns = static_cast<int>(std::clamp<std::size_t>(width, margin + 20, 160) - margin - 2);
  Canvas canvas(columns);
  for (const Curve& curve : chart.curves) {
    for (const std::vector<Spot>& line : lines_of(chart, curve, 2 * columns)) {
      for (std::size_t i = 0; i < line.size(); ++i) canvas.draw(line[i == 0 ? 0 : i - 1], line[i], curve.run);
    }
  }

  std::string out = printable(chart.key) + (chart.remark.empty() ? "\n" : text(" ({})\n", chart.remark));
  for (int row = 0; row < chart_rows; ++row) {
    out += text("{:>{}} {}{}\n", labels.at(row), margin, labels.at(row).empty() ? "│" : "┤", canvas.row(row, pens));
  }
  out += step_axis(chart, canvas, columns, margin);
  for (const Curve& curve : chart.curves) {
    out += text("{:{}}  {} {}: {}\n", "", margin, pens.mark(curve.run, 0x36), printable(report.runs[curve.run]),
                describe(curve));
  }
  return out;
}

}  // namespace

std::string terminal_report(const Report& report, const TerminalStyle& style) {
  const Pens pens{.color = style.color, .dots = report.runs.size() <= (style.color ? ansi_colors.size() : 1)};
  std::vector<std::string> parts;
  parts.reserve(report.charts.size() + 2);
  for (const Chart& chart : report.charts) parts.push_back(drawn(chart, report, pens, style.width));
  for (const Table* table : {&report.differences, &report.last_values}) {
    if (table->size() > 1) parts.push_back(detail::table(*table, '<' + std::string(report.runs.size(), '>')));
  }
  return detail::join(parts, "\n");
}

}  // namespace fulgur::tool
