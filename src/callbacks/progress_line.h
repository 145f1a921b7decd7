#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <fulgur/base/value.h>

namespace fulgur::detail {

struct Progress {
  std::string_view label;
  std::int64_t done;
  std::optional<std::int64_t> total;
  double seconds;
  Scalars metrics;
  /// Of `done`, how many were before those seconds.
  std::int64_t resumed_at = 0;
};

/// `Epoch 3: 40/100, 00:02, 00:03 left, 20.0 it/s, loss=0.25`. Given a terminal's width, the line has a bar if there is
/// room, and is cut so that it never wraps.
std::string progress_line(const Progress& progress, std::optional<std::size_t> width);

}  // namespace fulgur::detail
