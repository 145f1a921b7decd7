// Counting batches and steps, also when a resumed run has another batch size, accumulation or number of ranks.
#pragma once

#include "loops/training_feeds.h"

namespace fulgur::detail {

/// That of a `GradientAccumulationScheduler`, or null.
const std::map<std::int64_t, std::int64_t>* accumulation_plan(const Run& run);

/// The saved cursor with the accumulation that is to hold now.
Cursor with_present_accumulation(const Run& run, Cursor cursor, const std::optional<FitState>& saved);

/// What a checkpoint has of the training loader's own position: this rank's, or on other ranks the one that all shared.
/// It is empty if there is none that fits the present loader.
TrainingFeeds::Position loader_position(Run& run, const FitState& saved);

/// Warns if the present training loader can't go on with the next sample.
void warn_of_other_loader(Run& run, const FitState& saved);

/// How many of the present loader's batches hold the samples of so many earlier ones.
std::int64_t as_present_batches(Run& run, const FitState& saved, std::int64_t batches);

/// The place in the present training loader that follows the same samples as the saved cursor does. A group of
/// accumulated batches that was under way goes on. Collective if the ranks load different data.
Cursor in_present_batches(Run& run, const FitState& saved);

/// See `Context::estimated_stepping_batches`.
std::optional<std::int64_t> estimate_steps(Run& run);

}  // namespace fulgur::detail
