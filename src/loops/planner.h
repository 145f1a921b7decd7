#pragma once

#include "loops/training_feeds.h"
#include "parallel/parallelism.h"

namespace fulgur::detail {

/// Counts batches and steps, also when a resumed run has another batch size, accumulation or number of ranks.
class Planner {
 public:
  Planner(const TrainerState& trainer, Loaders& loaders, const Group& group, const Parallelism& parallelism)
      : trainer_(trainer), loaders_(loaders), group_(group), parallelism_(parallelism) {}

  /// That of a `GradientAccumulationScheduler`, or null.
  const std::map<std::int64_t, std::int64_t>* accumulation_plan() const;

  /// The saved cursor with the accumulation that is to hold now. `saved` may be null.
  Cursor with_present_accumulation(Cursor cursor, const FitState* saved) const;

  /// What a checkpoint has of the training loader's own position: this rank's, or on other ranks the one that all
  /// shared. It is empty if there is none that fits the present loader.
  TrainingFeeds::Position loader_position(const FitState& saved) const;

  /// Warns if the present training loader can't go on with the next sample.
  void warn_of_other_loader(const FitState& saved) const;

  /// The place in the present training loader that follows the same samples as the saved cursor does. A group of
  /// accumulated batches that was under way goes on. Collective if the ranks load different data.
  Cursor in_present_batches(const FitState& saved) const;

  /// See `Context::estimated_stepping_batches`.
  std::optional<std::int64_t> estimate_steps(std::int64_t group_size) const;
  /// The same in epochs. One that `max_steps` cuts short counts.
  std::optional<std::int64_t> estimate_epochs(std::int64_t group_size) const;
  /// For as long as `saved` lives, the fit has yet to take up its position, and estimates allow for that.
  void expect_resume(std::weak_ptr<const FitState> saved) { resumed_ = std::move(saved); }

 private:
  /// In the first `epochs`, if each has so many batches.
  std::int64_t planned_groups(std::int64_t epochs, std::int64_t batches, std::int64_t group_size) const;
  std::int64_t earlier_samples_per_batch(const FitState& saved) const;
  /// How many of the present loader's batches hold the samples of so many earlier ones.
  std::int64_t as_present_batches(const FitState& saved, std::int64_t batches) const;
  std::int64_t extra_groups(const Cursor& earlier, const Cursor& cursor, std::int64_t size) const;

  const TrainerState& trainer_;
  const TrainerOptions& options_ = trainer_.options;
  Loaders& loaders_;
  const Group& group_;
  const Parallelism& parallelism_;
  std::weak_ptr<const FitState> resumed_;
};

}  // namespace fulgur::detail
