#pragma once

#include <exception>

#include <fulgur/device/accelerator.h>

namespace fulgur::detail {

/// Nothing if the accelerator throws: a failing sensor never stops training.
inline Scalars device_readings(Accelerator& accelerator, std::int64_t index, const StatsRequest& request) try {
  return accelerator.get_device_stats(index, request);
} catch (const std::exception&) {
  return {};
}

}  // namespace fulgur::detail
