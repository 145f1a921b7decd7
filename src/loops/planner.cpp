#include "loops/planner.h"

#include <algorithm>
#include <ranges>

#include "base/messages.h"
#include "distributed/access.h"

namespace fulgur::detail {
namespace {

std::int64_t groups_in(std::int64_t batches, std::int64_t group_size) {
  return (batches + group_size - 1) / group_size;
}

/// Whether the samples that the saved epoch has trained on can't be told any more. A combination can still tell those
/// of its other loaders.
bool has_lost_its_place(const LimitedLoader& loader, const FitState& saved) {
  return loader.layout().kind != saved.loader.kind ||
         (loader.layout().checksum != saved.loader.checksum && !loader.is_combined());
}

}  // namespace

std::int64_t Planner::planned_groups(std::int64_t epochs, std::int64_t batches, std::int64_t group_size) const {
  const auto* plan = accumulation_plan();
  if (!plan) return epochs * groups_in(batches, group_size);
  std::int64_t groups = 0;
  for (auto stage = plan->begin(); stage != plan->end() && stage->first < epochs; ++stage) {
    const std::int64_t end = std::next(stage) == plan->end() ? epochs : std::min(std::next(stage)->first, epochs);
    groups += (end - stage->first) * groups_in(batches, stage->second);
  }
  return groups;
}

// Format 1 doesn't tell, and each rank's batch size is then taken to be the same as now.
std::int64_t Planner::earlier_samples_per_batch(const FitState& saved) const {
  const LimitedLoader& loader = loaders_.training();
  if (saved.samples_per_batch || !loader.is_shared())
    return saved.samples_per_batch.value_or(loader.samples_per_batch());
  return loader.samples_per_batch() / parallelism_.ranks().total * std::ssize(saved.ranks);
}

std::int64_t Planner::extra_groups(const Cursor& earlier, const Cursor& cursor, std::int64_t size) const {
  const bool is_within_epoch = earlier.next != Cursor::Next::EpochStart;
  const bool is_uncounted = earlier.next == Cursor::Next::Validation && !earlier.accumulating();
  const bool epoch_goes_on = (is_within_epoch || earlier.was_cut_short()) && !earlier.exhausted;
  const std::int64_t left =
      epoch_goes_on ? groups_in(std::max<std::int64_t>(size - cursor.batches + cursor.batches_in_group(), 0),
                                cursor.accumulate_grad_batches)
                    : 0;
  return earlier.logger_step + (is_uncounted ? 1 : 0) + left -
         planned_groups(earlier.epoch + (is_within_epoch ? 1 : 0), size, cursor.accumulate_grad_batches);
}

const std::map<std::int64_t, std::int64_t>* Planner::accumulation_plan() const {
  for (const auto& callback : std::views::reverse(trainer_.callbacks)) {
    if (const auto* planner = dynamic_cast<const AccumulationPlan*>(callback.get())) return &planner->plan();
  }
  return nullptr;
}

// The saved factor may be a callback's, and stays unless the option has changed or the plan is gone.
Cursor Planner::with_present_accumulation(Cursor cursor, const FitState* saved) const {
  const std::int64_t option = options_.accumulate_grad_batches;
  if (!saved || saved->accumulate_grad_batches != option || (saved->has_accumulation_plan && !accumulation_plan()))
    cursor.accumulate_grad_batches = option;
  return cursor;
}

TrainingFeeds::Position Planner::loader_position(const FitState& saved) const {
  const LimitedLoader& loader = loaders_.training();
  if (loader.layout().kind != saved.loader.kind) return {};
  if (parallelism_.has_ranks_of(saved)) {
    const RankState& own = saved.ranks[parallelism_.ranks().first];
    return {own.stream, own.next_batch};
  }
  if (!loader.is_shared()) return {};
  // Ranks that share a stream all stand at the same place in it.
  // If that is past a batch that was read ahead, they all train on that one, as on the padding of an epoch.
  const RankState& first = saved.ranks.front();
  return {first.stream, first.next_batch.find("tensors") ? first.next_batch : State()};
}

void Planner::warn_of_other_loader(const FitState& saved) const {
  const LoaderLayout& now = loaders_.training().layout();
  const bool is_within_epoch = !saved.cursor.exhausted && saved.cursor.batches + saved.cursor.sample_shift > 0;
  const char* effect =
      is_within_epoch ? " This epoch goes on, but some of its samples may come twice and others not at all." : "";
  const auto named = [](const LoaderLayout& layout) { return layout.kind.empty() ? "a plain loader" : layout.kind; };
  if (now.kind != saved.loader.kind) {
    warn("the training data was {} when the checkpoint was saved, and is {} now, so its position isn't restored.{}",
         named(saved.loader), named(now), effect);
  } else if (now.checksum != saved.loader.checksum && is_within_epoch) {
    warn("the batch sampler makes other batches than when the checkpoint was saved.{}", effect);
  }
}

std::int64_t Planner::as_present_batches(const FitState& saved, std::int64_t batches) const {
  const LimitedLoader& loader = loaders_.training();
  if (batches == 0 || has_lost_its_place(loader, saved)) return batches;
  const std::int64_t samples = batches * earlier_samples_per_batch(saved);
  return std::max<std::int64_t>((samples + loader.samples_per_batch() / 2) / loader.samples_per_batch(), 1);
}

Cursor Planner::in_present_batches(const FitState& saved) const {
  const LimitedLoader& loader = loaders_.training();
  const Cursor& earlier = saved.cursor;
  Cursor cursor = with_present_accumulation(earlier, &saved);
  const std::int64_t samples_then = earlier_samples_per_batch(saved);
  const std::int64_t samples_now = loader.samples_per_batch();
  const bool is_resized = loader.size() != saved.epoch_batches && options_.reload_dataloaders_every_n_epochs == 0;
  const bool is_lost = has_lost_its_place(loader, saved);
  const bool is_recombined = loader.is_combined() && (loader.layout().batching != saved.loader.batching ||
                                                      loader.layout().checksum != saved.loader.checksum ||
                                                      loader.size() != saved.epoch_batches);
  const bool is_recounted = samples_then != samples_now || is_recombined;
  const bool is_alike =
      !is_lost && !is_recounted && cursor.accumulate_grad_batches == earlier.accumulate_grad_batches && !is_resized;
  if (is_alike) {
    // The plan for the epochs so far may be another.
    if (loader.size() && (saved.has_accumulation_plan || accumulation_plan() != nullptr))
      cursor.extra_groups = extra_groups(earlier, cursor, *loader.size());
    return cursor;
  }
  if (earlier.exhausted) {
    cursor.batches = loader.size().value_or(cursor.batches);
    cursor.sample_shift = 0;
  } else if (is_lost) {
    // It goes on with the same share of the epoch left, or else at the same count.
    if (loader.size() && saved.epoch_batches > 0)
      cursor.batches = earlier.batches * *loader.size() / *saved.epoch_batches;
    cursor.sample_shift = 0;
  } else if (is_recounted) {
    const std::int64_t done = earlier.sample_shift + earlier.batches * samples_then;
    cursor.batches = loader.batch_after(done, loader_position(saved).stream);
    if (!options_.use_distributed_sampler)
      cursor.batches = std::ranges::max(from_all(group_, "resuming", cursor.batches));
    cursor.sample_shift = done - cursor.batches * samples_now;
  }
  const std::int64_t waiting = earlier.accumulating() ? as_present_batches(saved, earlier.batches_in_group()) : 0;
  cursor.group_start = cursor.batches - std::min(waiting, cursor.accumulate_grad_batches - 1);
  if (loader.size()) cursor.extra_groups = extra_groups(earlier, cursor, *loader.size());
  return cursor;
}

std::optional<std::int64_t> Planner::estimate_steps(std::int64_t group_size) const {
  const auto max_steps = options_.max_steps < 0 ? std::nullopt : std::optional(options_.max_steps);
  if (*options_.max_epochs < 0) return max_steps;
  const auto& training = loaders_.of(Stage::Fit);
  const std::optional<std::int64_t> batches = training ? training->front().size() : 0;
  if (!batches) return max_steps;
  const std::shared_ptr<const FitState> resumed = resumed_.lock();
  const std::int64_t extra = (resumed && training ? in_present_batches(*resumed) : *trainer_.cursor).extra_groups;
  const std::int64_t steps =
      planned_groups(std::max<std::int64_t>(*options_.max_epochs, 1), *batches, group_size) + extra;
  return std::min(steps, max_steps.value_or(steps));
}

std::optional<std::int64_t> Planner::estimate_epochs(std::int64_t group_size) const {
  const auto max_epochs = *options_.max_epochs < 0 ? std::nullopt : options_.max_epochs;
  const auto& training = loaders_.of(Stage::Fit);
  const std::optional<std::int64_t> batches = training ? training->front().size() : std::nullopt;
  if (options_.max_steps < 0 || !batches) return max_epochs;
  const auto counts = std::views::iota(std::int64_t{0}, max_epochs.value_or(options_.max_steps));
  const auto is_too_few = [&](std::int64_t epochs) {
    return planned_groups(epochs, *batches, group_size) < options_.max_steps;
  };
  return std::ranges::partition_point(counts, is_too_few) - counts.begin();
}

}  // namespace fulgur::detail
