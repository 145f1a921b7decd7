#pragma once

#include <optional>

#include <c10/core/Event.h>

#include "metrics/board.h"

namespace fulgur::detail {

/// Reads values for a display without waiting for a GPU, which would leave it idle until the next step is queued.
class Glance {
 public:
  explicit Glance(at::Device device) : device_(device) {}

  /// On a GPU, the values of the latest earlier call that have arrived. Elsewhere, those of `readings`.
  Scalars at(const Readings& readings);

 private:
  at::Device device_;
  Scalars arrived_;
  Readings on_their_way_;
  std::optional<c10::Event> arrival_;
};

}  // namespace fulgur::detail
