#pragma once

#include <map>
#include <string>

#include <fulgur/base/value.h>

#include "device/device_scalar.h"

namespace fulgur::detail {

using DeviceScalars = std::map<std::string, DeviceScalar, std::less<>>;

inline Scalars read_all(const DeviceScalars& values) {
  Scalars scalars;
  for (const auto& [key, value] : values) scalars.emplace_hint(scalars.end(), key, value.read());
  return scalars;
}

/// The latest value under each key, for each audience.
struct LatestValues {
  DeviceScalars callbacks;
  DeviceScalars loggers;
  DeviceScalars progress_bar;
};

}  // namespace fulgur::detail
