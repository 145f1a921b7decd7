#include "loops/validation_schedule.h"

#include <algorithm>
#include <limits>

#include "base/messages.h"

namespace fulgur::detail {

ValidationSchedule::ValidationSchedule(const TrainerOptions& options, std::optional<std::int64_t> batches, double time)
    : every_n_epochs_(options.check_val_every_n_epoch), clock_start_(time) {
  const Amount* interval = options.val_check_interval.batches();
  if (!interval) {
    every_n_seconds_ = options.val_check_interval.time()->seconds();
  } else if (interval->is_count()) {
    every_n_batches_ = interval->of(std::numeric_limits<std::int64_t>::max());
    require(!every_n_epochs_ || !batches || *every_n_batches_ <= *batches,
            "Trainer: val_check_interval is {}, but an epoch has only {} batches. Lower it, or set "
            "check_val_every_n_epoch to std::nullopt to count batches across epochs.",
            *every_n_batches_, batches.value_or(0));
  } else if (interval->value() != 1) {
    require(batches.has_value(),
            "Trainer: val_check_interval is the fraction {}, but the training loader is a stream of unknown length. "
            "Give a count of batches.",
            interval->to_string());
    every_n_batches_ = std::max<std::int64_t>(1, interval->of(*batches));
  }
}

bool ValidationSchedule::includes_epoch(std::int64_t epoch) const {
  return (epoch + 1) % every_n_epochs_.value_or(1) == 0;
}

bool ValidationSchedule::interval_is_up(const Cursor& cursor, double time) const {
  if (every_n_seconds_) return time - clock_start_ >= *every_n_seconds_;
  if (every_n_batches_) return (every_n_epochs_ ? cursor.batches : cursor.total_batches) % *every_n_batches_ == 0;
  return cursor.exhausted;
}

}  // namespace fulgur::detail
