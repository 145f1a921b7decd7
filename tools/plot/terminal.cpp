#include "plot/terminal.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/messages.h"
#include "base/terminal.h"

namespace fulgur::tool {
namespace {

using detail::text;

constexpr int chart_rows = 13;
constexpr std::array ansi_colors{34, 33, 32, 31, 35, 36};
constexpr std::string_view symbols = "*o+x#@%&=~abcdefghijklmnpqrstuvwyz";

/// Characters of 2 by 4 dots each. One belongs to the run that drew on it last.
class Canvas {
 public:
  Canvas(int columns, int rows) : columns_(columns), rows_(rows), cells_(rows, std::vector<Cell>(columns)) {}

  int dot_x(double place) const { return static_cast<int>(std::lround(place * (2 * columns_ - 1))); }
  int dot_y(double place) const { return static_cast<int>(std::lround((1 - place) * (4 * rows_ - 1))); }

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
  int rows_;
  std::vector<std::vector<Cell>> cells_;
};

std::array<std::string, 2> step_axis(const Chart& chart, const Canvas& canvas, int columns, std::size_t margin) {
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
  return {text("{:{}} └{}", "", margin, detail::join(rule, "")), text("{:>{}}  {}", "step", margin, labels)};
}

std::string with_legend(const Chart& chart, const Report& report, const Pens& pens, std::size_t width) {
  Drawing drawing = drawn(chart, pens, width, chart_rows);
  for (const Curve& curve : chart.curves) {
    drawing.lines.push_back(text("{:{}}{} {}: {}", "", drawing.indent, pens.sample(curve.run),
                                 shown(report.runs[curve.run]->name), describe(curve)));
  }
  return detail::join(drawing.lines, "\n") + '\n';
}

std::string laid_out(Table table) {
  for (std::vector<std::string>& row : table) std::ranges::transform(row, row.begin(), shown);
  return detail::table(table, '<' + std::string(table.front().size() - 1, '>'));
}

}  // namespace

TerminalStyle style_of_standard_output() {
  const auto width = detail::terminal_width(STDOUT_FILENO);
  if (!width) return {};
  const char* no_color = std::getenv("NO_COLOR");
  TerminalStyle style{.color = no_color == nullptr || *no_color == '\0', .width = *width};
  if (winsize size{}; ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 0) style.height = size.ws_row;
  return style;
}

void write_output(std::string_view output) {
  std::cout << output << std::flush;
  detail::require(std::cout.good(), "Could not write to standard output. Check where it leads.");
}

Pens::Pens(const Report& report, const TerminalStyle& style)
    : color_(style.color), dots_(report.runs.size() <= (style.color ? ansi_colors.size() : 1)) {}

std::string Pens::mark(std::size_t run, unsigned mask) const {
  const std::string glyph =
      dots_ ? std::string{'\xE2', static_cast<char>(0xA0U | mask >> 6U), static_cast<char>(0x80U | (mask & 0x3FU))}
            : std::string(1, symbols[run % symbols.size()]);
  return color_ ? text("\x1b[{}m{}\x1b[0m", ansi_colors.at(run % ansi_colors.size()), glyph) : glyph;
}

Drawing drawn(const Chart& chart, const Pens& pens, std::size_t width, int rows) {
  const std::vector<Tick> ticks = chart.values.ticks(std::clamp(rows / 2, 3, 4));
  std::size_t margin = 6;
  for (const Tick& tick : ticks) margin = std::max(margin, tick.label.size());
  const int columns = static_cast<int>(std::clamp<std::size_t>(width, margin + 20, 160) - margin - 2);
  Canvas canvas(columns, rows);
  for (const Curve& curve : chart.curves) {
    for (const std::vector<Spot>& line : lines_of(chart, curve, 2 * columns)) {
      for (std::size_t i = 0; i < line.size(); ++i) canvas.draw(line[i == 0 ? 0 : i - 1], line[i], curve.run);
    }
  }
  std::vector<std::string> labels(rows);
  for (const Tick& tick : ticks) labels.at(canvas.dot_y(tick.place) / 4) = tick.label;

  std::vector<std::string> lines{shown(chart.key) + (chart.remark.empty() ? "" : text(" ({})", chart.remark))};
  for (int row = 0; row < rows; ++row)
    lines.push_back(text("{:>{}} {}{}", labels[row], margin, labels[row].empty() ? "│" : "┤", canvas.row(row, pens)));
  std::ranges::move(step_axis(chart, canvas, columns, margin), std::back_inserter(lines));
  return {.lines = std::move(lines), .indent = margin + 2};
}

std::string terminal_report(const Report& report, const TerminalStyle& style) {
  const Pens pens(report, style);
  std::vector<std::string> parts;
  parts.reserve(report.charts.size() + 3);
  for (const Chart& chart : report.charts) parts.push_back(with_legend(chart, report, pens, style.width));
  for (const Table* table : {&report.differences, &report.best_values, &report.last_values}) {
    if (table->size() > 1) parts.push_back(laid_out(*table));
  }
  return detail::join(parts, "\n");
}

}  // namespace fulgur::tool
