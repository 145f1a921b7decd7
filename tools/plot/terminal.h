#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "plot/report.h"

namespace fulgur::tool {

struct TerminalStyle {
  bool color = false;
  std::size_t width = 80;
  std::size_t height = 24;

  bool operator==(const TerminalStyle&) const = default;
};

TerminalStyle style_of_standard_output();

/// Writes to standard output at once, or throws.
void write_output(std::string_view output);

/// How the runs are told apart. Curves are Braille dots. Where colours can't tell the runs apart, each is drawn with a
/// character of its own.
class Pens {
 public:
  Pens(const Report& report, const TerminalStyle& style);

  /// `mask` has the bits of a Braille pattern.
  std::string mark(std::size_t run, unsigned mask) const;
  /// The mark for a legend.
  std::string sample(std::size_t run) const { return mark(run, 0x36); }

 private:
  bool color_;
  bool dots_;
};

struct Drawing {
  /// The title, the rows of dots, and two lines for the steps.
  std::vector<std::string> lines;
  /// The column at which the dots start.
  std::size_t indent;
};

Drawing drawn(const Chart& chart, const Pens& pens, std::size_t width, int rows);

std::string terminal_report(const Report& report, const TerminalStyle& style);

}  // namespace fulgur::tool
