#pragma once

#include <cstdint>
#include <optional>

#include <fulgur/core/options.h>

#include "core/cursor.h"

namespace fulgur::detail {

/// Decides after which training batches to validate.
class ValidationSchedule {
 public:
  /// `batches` is the length of a training epoch, if known. Throws if `val_check_interval` can't be kept.
  ValidationSchedule(const TrainerOptions& options, std::optional<std::int64_t> batches, double time);

  bool includes_epoch(std::int64_t epoch) const;

  /// Whether the interval is up after the cursor's latest batch, in an epoch that is included.
  bool interval_is_up(const Cursor& cursor, double time) const;

  double clock_start() const { return clock_start_; }
  void restart_clock(double time) { clock_start_ = time; }

 private:
  std::optional<std::int64_t> every_n_epochs_;
  std::optional<std::int64_t> every_n_batches_;
  std::optional<double> every_n_seconds_;
  double clock_start_;
};

}  // namespace fulgur::detail
