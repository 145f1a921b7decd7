#pragma once

#include <cstddef>
#include <string>

#include "plot_report.h"

namespace fulgur::tool {

struct TerminalStyle {
  bool color = false;
  std::size_t width = 80;
};

/// Curves are Braille dots. Where colours can't tell the runs apart, each is drawn with a character of its own.
std::string terminal_report(const Report& report, const TerminalStyle& style);

}  // namespace fulgur::tool
