#pragma once

// The way of a batch, in its order: from a feed to the device, into the hooks' view, and into the module's step.

#include <span>

#include "loops/run.h"

namespace fulgur::detail {

Feed::Item fetch(Run& run, Feed& feed);

/// Gives the batch the run's precision and device, between the module's two hooks for that.
void transfer(Run& run, Feed::Item& item);

/// Makes a batch the subject of hooks and of `log` for as long as it lives. Training has one for each own rank.
class BatchScope {
 public:
  /// Shows the first of `items`. See `Tracker::begin_batch` for the rest.
  BatchScope(Run& run, std::span<const Feed::Item> items, LoaderIndex loader, std::int64_t stamp);
  BatchScope(const BatchScope&) = delete;
  BatchScope& operator=(const BatchScope&) = delete;
  ~BatchScope();

  void show(std::int64_t index);

 private:
  Run& run_;
  std::span<const Feed::Item> items_;
  std::int64_t shown_ = -1;
};

/// These take the batch that is shown.
Loss run_training_step(Run& run);
AnyBatch run_evaluation_step(Run& run, Stage stage, const Site& site);

/// `Context::replay_training_data`.
Group replay_epoch(Run& run);
/// See `Context::check_replay`.
void check_can_replay(Run& run);

}  // namespace fulgur::detail
