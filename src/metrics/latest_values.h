#pragma once

#include <map>
#include <set>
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

  /// The training batches so far, and what that was when each result of an evaluation or an epoch came about.
  std::int64_t batches = 0;
  std::map<std::string, std::int64_t, std::less<>> measured_after{};
  /// The keys of metrics that are better when they are higher.
  std::set<std::string, std::less<>> rising{};

  /// Whether `key` has a value, and one that training has not left behind.
  bool is_current(std::string_view key) const {
    const auto measured = measured_after.find(key);
    return callbacks.contains(key) && (measured == measured_after.end() || measured->second == batches);
  }
};

}  // namespace fulgur::detail
