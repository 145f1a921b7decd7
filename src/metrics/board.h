#pragma once

#include <map>
#include <string>

#include <fulgur/base/value.h>

#include "device/reading.h"

namespace fulgur::detail {

using Readings = std::map<std::string, Reading, std::less<>>;

inline Scalars read_all(const Readings& readings) {
  Scalars scalars;
  for (const auto& [key, reading] : readings) scalars.emplace_hint(scalars.end(), key, reading.read());
  return scalars;
}

/// The latest value under each key, for each audience.
struct Board {
  Readings callbacks;
  Readings loggers;
  Readings progress_bar;
};

}  // namespace fulgur::detail
