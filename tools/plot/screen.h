#pragma once

// What `--follow` shows.

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "plot/progress.h"
#include "plot/terminal.h"

namespace fulgur::tool {

/// By the runs' names.
using Paces = std::map<std::string, Pace>;

/// The top of the screen: `messages`, and the progress and devices of the runs that were written to last. It takes half
/// of `height` at most.
std::vector<std::string> status_lines(const Report& report, const Paces& paces,
                                      const std::vector<std::string>& messages, const TerminalStyle& style,
                                      std::size_t height);

/// As many charts as fit into `height` lines, side by side if there is room, and the last values of the other metrics.
std::vector<std::string> chart_lines(const Report& report, const TerminalStyle& style, std::size_t height);

/// All of a run on one line, for output that is no terminal.
std::string log_line(const Report& report, std::size_t run, const Pace& pace);

}  // namespace fulgur::tool
