#pragma once

#include <optional>

#include <c10/core/Event.h>

#include "metrics/latest_values.h"

namespace fulgur::detail {

/// Reads values for a display without waiting for a GPU, which would leave it idle until the next step is queued.
class AsyncReader {
 public:
  explicit AsyncReader(at::Device device) : device_(device) {}

  /// On a GPU, the values of the latest earlier call that have arrived. Elsewhere, those of `values`.
  Scalars read(const DeviceScalars& values);

 private:
  at::Device device_;
  Scalars arrived_;
  DeviceScalars in_transit_;
  std::optional<c10::Event> arrival_;
};

}  // namespace fulgur::detail
