#include "loops/fit_checkpointer.h"

#include "checkpoint/check.h"
#include "checkpoint/compose.h"
#include "core/monitor.h"
#include "device/streams.h"
#include "distributed/access.h"
#include "loops/conditions.h"

namespace fulgur::detail {
namespace {

State state_of(const DeviceScalars& values) {
  State::Dict entries;
  for (const auto& [key, value] : values) entries.emplace_back(key, value.state());
  return entries;
}

DeviceScalars values_from(const State& state) {
  const auto scalars = state.as<Scalars>();
  return {scalars.begin(), scalars.end()};
}

}  // namespace

FitState FitCheckpointer::capture() {
  // If a rank dies first, the collectives below throw, rather than let its unfinished average into a checkpoint.
  if (run_.world_size() > 1) wait_for(run_.device());
  tracker_.reduce_epoch();
  FitState fit{.cursor = run_.trainer.cursor,
               .accumulate_grad_batches = run_.options().accumulate_grad_batches,
               .seed = run_.trainer.seed};
  const std::vector<State> own = own_ranks();
  for (const State& rank : own) fit.ranks.push_back(decode_rank_state(rank));
  for (const auto& others :
       to_rank_zero(run_.group(), "saving a checkpoint", run_.is_global_zero() ? State::List() : own)) {
    for (const State& rank : others) fit.ranks.push_back(decode_rank_state(rank));
  }
  fit.epoch_batches = run_.loaders.training().size();
  fit.module_flags = flags_.changes();
  fit.pending_stops = run_.consensus.pending_stops();
  fit.environment = conditions_of(run_);
  fit.shared_random_state = run_.parallelism->shared_random_state();
  for (const auto& optimizer : run_.optimization().optimizers()) fit.optimizer_names.push_back(optimizer->name());
  fit.loggers = states_of_loggers(run_.loggers());
  if (learner_.scaler()) fit.top_entries.emplace_back(scaler_key, learner_.scaler()->state_dict());
  std::ranges::move(entries_of_data_module(run_.data), std::back_inserter(fit.top_entries));
  return fit;
}

std::vector<State> FitCheckpointer::own_ranks() {
  // Once they have been stepped on, gradients matter only to a module that zeroes them itself.
  const bool gradients_matter = run_.trainer.cursor.accumulating() || !run_.model.automatic_optimization();
  const LatestValues& latest = run_.trainer.latest;
  std::vector<State> ranks;
  for (ReplicaState& replica : run_.parallelism->save_replicas(run_.module(), gradients_matter)) {
    ranks.push_back(encode(RankState{.replica = std::move(replica),
                                     .stream = feeds_.position(),
                                     .accumulation = learner_.accumulation().state_dict(),
                                     .epoch_values = tracker_.state_dict(std::ssize(ranks)),
                                     .callback_metrics = state_of(latest.callbacks),
                                     .logged_metrics = state_of(latest.loggers),
                                     .progress_bar_metrics = state_of(latest.progress_bar)}));
  }
  return ranks;
}

void FitCheckpointer::restore_callbacks(const Checkpoint& checkpoint) {
  checkpoint.cursor();
  check_optimization_fits(checkpoint, run_.optimization());
  if (const std::optional<FitState> saved = checkpoint.fit_state(); saved && run_.parallelism->has_ranks_of(*saved)) {
    for (const RankState& rank : saved->ranks) {
      check_replica_fits(rank.replica, run_.module());
      Learner::Accumulation::from_state(rank.accumulation);
    }
  }
  const State* scaler = checkpoint.state().find(scaler_key);
  if (scaler && learner_.scaler() && !scaler->entries().empty()) learner_.scaler()->load_state_dict(*scaler);
  detail::restore_callbacks(checkpoint, run_.trainer.callbacks);
}

void FitCheckpointer::restore_position(const Checkpoint& checkpoint) {
  restore_optimization(checkpoint, run_.optimization(), run_.model.hparams());
  const std::optional<FitState> saved = checkpoint.fit_state();
  if (saved) {
    restore_loggers(*saved, run_.loggers());
    run_.trainer.saved_at = checkpoint.saved_at();
  }
  Cursor& cursor = run_.trainer.cursor = checkpoint.cursor();
  // A Timer asks again if its time is still up, and the run may have been given more.
  cursor.stop_requests.erase(std::string(time_is_up));
  // The saved factor may be a callback's, and stays unless the option itself has changed.
  const std::int64_t option = run_.options().accumulate_grad_batches;
  if (!saved || saved->accumulate_grad_batches != option) cursor.accumulate_grad_batches = option;
}

void FitCheckpointer::restore_ranks(const FitState& saved) {
  compare_conditions(run_, saved.environment);
  const bool same_ranks = run_.parallelism->has_ranks_of(saved);
  const RankState& first = saved.ranks[same_ranks ? run_.parallelism->ranks().first : 0];
  tracker_.clear();
  run_.trainer.latest = {.callbacks = values_from(first.callback_metrics),
                         .loggers = values_from(first.logged_metrics),
                         .progress_bar = values_from(first.progress_bar_metrics)};
  same_ranks ? restore_same_ranks(saved) : start_other_ranks(saved);
  flags_.apply(saved.module_flags);
  for (const auto& [reason, wanted] : saved.pending_stops) run_.consensus.request_stop(reason, wanted);
  run_.withdraw_stop(time_is_up);
}

void FitCheckpointer::restore_same_ranks(const FitState& saved) {
  const OwnRanks& ranks = run_.parallelism->ranks();
  feeds_.resume_at(saved.ranks[ranks.first].stream);
  learner_.accumulation() = Learner::Accumulation::from_state(saved.ranks[ranks.first].accumulation);
  run_.parallelism->restore_replicas(run_.module(), saved);
  const Cursor& cursor = run_.trainer.cursor;
  const bool within_epoch = cursor.batches > 0 && cursor.next != Cursor::Next::EpochStart;
  for (std::int64_t index = 0; index < ranks.count; ++index)
    tracker_.load_state_dict(saved.ranks[ranks.rank_at(index)].epoch_values, index, within_epoch);
  if (tracker_.shares_steps()) run_.consensus.announce_shared_steps();
  feeds_.warn_if_inexact(saved.epoch_batches);
}

void FitCheckpointer::start_other_ranks(const FitState& saved) {
  run_.parallelism->restart_ranks(run_.module(), saved);
  // About as many samples of the epoch are behind.
  Cursor& cursor = run_.trainer.cursor;
  const std::optional<std::int64_t> size = run_.loaders.training().size();
  cursor.batches = cursor.batches * std::ssize(saved.ranks) / run_.parallelism->ranks().total;
  if (size && (cursor.exhausted || cursor.batches > *size)) cursor.batches = *size;
}

}  // namespace fulgur::detail
