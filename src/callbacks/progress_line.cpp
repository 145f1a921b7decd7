#include "callbacks/progress_line.h"

#include <algorithm>
#include <cmath>

#include "base/terminal.h"
#include "base/text.h"

namespace fulgur::detail {
namespace {

std::string clock_time(double seconds) {
  const auto whole = static_cast<std::int64_t>(std::clamp(seconds, 0.0, 1e12));
  const std::string hours = whole >= 3600 ? text("{}:", whole / 3600) : "";
  return text("{}{:02}:{:02}", hours, whole / 60 % 60, whole % 60);
}

std::string rate(double per_second) {
  if (per_second < 1) return text("{:.1f} s/it", 1 / per_second);
  return text("{:.{}f} it/s", per_second, per_second < 100 ? 1 : 0);
}

std::string figures(const Progress& progress) {
  std::string line = progress.total ? text("{}/{}", progress.done, *progress.total) : text("{}", progress.done);
  line += ", " + clock_time(progress.seconds);
  if (progress.done > progress.resumed_at && progress.seconds > 0) {
    const double per_second = static_cast<double>(progress.done - progress.resumed_at) / progress.seconds;
    const std::int64_t left = progress.total.value_or(0) - progress.done;
    if (left > 0) line += text(", {} left", clock_time(std::ceil(static_cast<double>(left) / per_second)));
    line += ", " + rate(per_second);
  }
  for (const auto& [key, value] : progress.metrics) line += text(", {}={:.4g}", printable(key), value);
  return line;
}

}  // namespace

std::string progress_line(const Progress& progress, std::optional<std::size_t> width) {
  const std::string tail = figures(progress);
  if (!width) return text("{}: {}", progress.label, tail);

  // A bar of a fixed length stays still while the figures change theirs. The last column would wrap.
  const std::size_t cells = *width / 8;
  std::string bar;
  if (progress.total.value_or(0) > 0) {
    bar = text("[{:<{}}] ", std::string(cells * progress.done / *progress.total, '#'), cells);
  }
  // A number that was cut would read as another, so whole items go.
  std::string line = text("{}: {}{}", progress.label, bar, tail);
  while (text("{:.{}}", line, *width - 1) != line) {
    const std::size_t last = line.rfind(", ") != std::string::npos ? line.rfind(", ") : line.rfind(' ');
    line.resize(last == std::string::npos ? *width - 1 : last);
  }
  return line;
}

}  // namespace fulgur::detail
