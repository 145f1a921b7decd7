#include "loops/fit_checkpointer.h"

#include "checkpoint/check.h"
#include "checkpoint/compose.h"
#include "checkpoint/parameters.h"
#include "core/monitor.h"
#include "device/streams.h"
#include "distributed/access.h"
#include "loops/conditions.h"
#include "loops/position.h"
#include "state/tree.h"

namespace fulgur::detail {
namespace {

State state_of(const DeviceScalars& values) {
  State::Dict entries;
  for (const auto& [key, value] : values) entries.emplace_back(key, value.state());
  return entries;
}

State::Dict sharded_among(const State& gradients) {
  State::Dict sharded = gradients.entries();
  std::erase_if(sharded, [](const auto& entry) { return !Deferred::of(entry.second.template as<at::Tensor>()); });
  return sharded;
}

DeviceScalars values_from(const State& state) {
  const auto scalars = state.as<Scalars>();
  return {scalars.begin(), scalars.end()};
}

}  // namespace

FitState FitCheckpointer::capture() {
  learner_.confirm_replays();
  // If a rank dies first, the collectives below throw, rather than let its unfinished average into a checkpoint.
  if (run_.world_size() > 1) wait_for(run_.device());
  tracker_.reduce_epoch();
  learner_.follow_optimizers();
  FitState fit{.cursor = run_.trainer.cursor,
               .accumulate_grad_batches = run_.options().accumulate_grad_batches,
               .has_accumulation_plan = accumulation_plan(run_) != nullptr,
               .seed = run_.trainer.seed};
  std::vector<State> own = own_ranks();
  for (const State& rank : own) fit.ranks.push_back(decode_rank_state(rank));
  // Sharded gradients are means, and so the same for all ranks. Each writes its rows under the name of rank 0.
  const State::Dict sharded = sharded_among(fit.ranks.front().replica.gradients);
  for (State& rank : own) {
    for (const auto& [name, gradient] : sharded) rank["gradients"].erase(key_text(name));
  }
  for (const auto& others :
       to_rank_zero(run_.group(), "saving a checkpoint", run_.is_global_zero() ? State::List() : own)) {
    for (const State& rank : others) {
      fit.ranks.push_back(decode_rank_state(rank));
      share_equal_gradients(fit.ranks.back().replica.gradients, fit.ranks.front().replica.gradients);
      std::ranges::copy(sharded, std::back_inserter(*fit.ranks.back().replica.gradients.get_if<State::Dict>()));
    }
  }
  fit.epoch_batches = run_.loaders.training().size();
  fit.samples_per_batch = run_.loaders.training().samples_per_batch();
  fit.loader = run_.loaders.training().layout();
  fit.module_flags = flags_.changes();
  fit.pending_stops = run_.consensus.pending_stops();
  fit.environment = conditions_of(run_);
  fit.shared_random_state = run_.parallelism->shared_random_state();
  for (const auto& optimizer : run_.optimization().optimizers()) fit.optimizer_names.push_back(optimizer->name());
  fit.optimizer_options = optimizer_options_;
  fit.optimized = names_in_optimizers(run_.module(), run_.optimization());
  for (const Schedule& schedule : run_.optimization().schedules()) {
    const optim::Scheduler& scheduler = *schedule.scheduler;
    fit.scheduler_names.push_back(short_type_name(typeid(scheduler)));
    fit.scheduler_intervals.push_back(interval_of(schedule));
  }
  fit.schedules = record_schedules(run_.optimization());
  fit.untrained = run_.trainer.untrained.names();
  fit.loggers = states_of_loggers(run_.loggers());
  if (learner_.scaler()) fit.top_entries.emplace_back(scaler_key, learner_.scaler()->state_dict());
  std::ranges::move(entries_of_data_module(run_.data, run_.data_hparams()), std::back_inserter(fit.top_entries));
  return fit;
}

std::vector<State> FitCheckpointer::own_ranks() {
  // Once they have been stepped on, gradients matter only to a module that zeroes them itself.
  const NamedTensors with_gradients = learner_.holds_gradients() ? learner_.parameters() : NamedTensors();
  const auto [stream, next_batch] = feeds_.position();
  const LatestValues& latest = run_.trainer.latest;
  std::vector<State> ranks;
  for (ReplicaState& replica : run_.parallelism->save_replicas(run_.module(), with_gradients)) {
    ranks.push_back(encode(RankState{.replica = std::move(replica),
                                     .stream = stream,
                                     .next_batch = next_batch,
                                     .accumulation = learner_.accumulation().state_dict(),
                                     .epoch_values = tracker_.state_dict(std::ssize(ranks)),
                                     .callback_metrics = state_of(latest.callbacks),
                                     .logged_metrics = state_of(latest.loggers),
                                     .progress_bar_metrics = state_of(latest.progress_bar),
                                     .measured_after = latest.measured_after,
                                     .rising = latest.rising}));
  }
  return ranks;
}

void FitCheckpointer::restore_callbacks(const StartingPoint& start) {
  const Checkpoint& checkpoint = start.checkpoint;
  if (start.restore.position) checkpoint.cursor();
  check_optimization_fits(checkpoint, run_.optimization(), start.restore);
  if (run_.resumed) {
    for (const RankState& rank : run_.resumed->ranks) {
      check_replica_fits(rank.replica, run_.module());
      Learner::Accumulation::from_state(rank.accumulation);
    }
  }
  // Half-accumulated gradients carry the scale too.
  const State* scaler =
      start.restore.optimizers || start.restore.position ? checkpoint.state().find(scaler_key) : nullptr;
  if (scaler && learner_.scaler() && !scaler->entries().empty()) learner_.scaler()->load_state_dict(*scaler);
  if (start.restore.callbacks) detail::restore_callbacks(checkpoint, run_.trainer.callbacks);
}

void FitCheckpointer::restore_position(StartingPoint& start) {
  const Checkpoint& checkpoint = start.checkpoint;
  const std::optional<FitState> saved = checkpoint.fit_state();
  optimizers_wait_ = run_.resumed && start.restore.optimizers && lacks_groups(checkpoint, *saved, run_.optimization());
  take_changed_options(start, saved);
  if (!optimizers_wait_) restore_optimizers(start, saved);
  if (!start.restore.position) return;
  if (saved) {
    restore_loggers(*saved, run_.loggers(), run_.is_branch());
    run_.trainer.saved_at = checkpoint.saved_at();
  }
  Cursor& cursor = run_.trainer.cursor = with_present_accumulation(run_, checkpoint.cursor(), saved);
  // A Timer asks again if its time is still up, and the run may have been given more.
  cursor.stop_requests.erase(std::string(time_is_up));
  if (!start.restore.callbacks) cursor.stop_requests.clear();
}

void FitCheckpointer::restore_optimizers(const StartingPoint& start, const std::optional<FitState>& saved) {
  const auto& [checkpoint, restore, rollback] = start;
  const Optimization& optimization = run_.optimization();
  if (saved && restore.optimizers) check_same_order(*saved, names_in_optimizers(run_.module(), optimization));
  // A schedule may read the position.
  const ScopedValue as_saved(run_.trainer.cursor, restore.position ? checkpoint.cursor() : run_.trainer.cursor);
  restore_optimization(checkpoint, optimization, restore, optimizer_options_,
                       saved ? saved->schedules : ScheduleRecord());
  restore_unregistered(checkpoint, unregistered_parameters(run_.module(), optimization), restore.optimizers);
}

void FitCheckpointer::take_changed_options(StartingPoint& start, const std::optional<FitState>& saved) {
  if (!start.restore.optimizers || !start.restore.optimizer_options) return;
  State& state = start.checkpoint.state();
  if (const State* hparams = state.find("hyper_parameters"))
    report_changed_hparams(run_.hparams(), hparams->as<Value>());
  const bool has_schedules = !state.at("lr_schedulers").items().empty();
  const bool is_recorded = saved && !saved->optimizer_options.is_null();
  const Value earlier =
      is_recorded ? saved->optimizer_options : options_in(state.at("optimizer_states"), has_schedules);
  // With a record of what the schedules gave, `reschedule` sees to their rates.
  apply_changed_options(state["optimizer_states"], optimizer_options_, earlier,
                        /*leaves_schedules=*/has_schedules && saved && !saved->schedules.lrs.empty());
}

void FitCheckpointer::restore_ranks(const StartingPoint& start, const FitState& saved) {
  if (optimizers_wait_) {
    add_missing_groups(start.checkpoint, saved, run_.module(), run_.optimization());
    restore_optimizers(start, saved);
  }
  compare_conditions(run_, saved.environment);
  const bool same_ranks = run_.parallelism->has_ranks_of(saved);
  const RankState& first = saved.ranks[same_ranks ? run_.parallelism->ranks().first : 0];
  tracker_.clear();
  run_.trainer.latest = {.callbacks = values_from(first.callback_metrics),
                         .loggers = values_from(first.logged_metrics),
                         .progress_bar = values_from(first.progress_bar_metrics),
                         .batches = saved.cursor.total_batches,
                         .measured_after = first.measured_after,
                         .rising = first.rising};
  Cursor& cursor = run_.trainer.cursor;
  const Cursor moved = in_present_batches(run_, saved);
  std::tie(cursor.batches, cursor.sample_shift, cursor.group_start, cursor.extra_groups) =
      std::tuple(moved.batches, moved.sample_shift, moved.group_start, moved.extra_groups);
  if (saved.cursor.accumulating() && !cursor.accumulating()) learner_.keep_gradients();
  learner_.follow_optimizers();
  warn_of_other_loader(run_, saved);
  same_ranks ? restore_same_ranks(saved) : start_other_ranks(saved);
  if (saved.cursor.accumulating()) learner_.resize_group(saved);
  flags_.apply(saved.module_flags);
  for (const auto& [reason, wanted] : saved.pending_stops) run_.consensus.request_stop(reason, wanted);
  run_.withdraw_stop(time_is_up);
}

void FitCheckpointer::restore_same_ranks(const FitState& saved) {
  const OwnRanks& ranks = run_.parallelism->ranks();
  feeds_.resume_at(loader_position(run_, saved));
  learner_.accumulation() = Learner::Accumulation::from_state(saved.ranks[ranks.first].accumulation);
  run_.parallelism->restore_replicas(run_.module(), learner_.parameters(), saved);
  for (std::int64_t index = 0; index < ranks.count; ++index)
    tracker_.load_state_dict(saved.ranks[ranks.rank_at(index)].epoch_values, index);
  if (tracker_.shares_steps()) run_.consensus.announce_shared_steps();
  feeds_.warn_if_inexact(saved.epoch_batches);
}

void FitCheckpointer::start_other_ranks(const FitState& saved) {
  run_.parallelism->restart_ranks(run_.module(), learner_.parameters(), saved);
  Learner::Accumulation& own = learner_.accumulation() =
      Learner::Accumulation::from_state(saved.ranks.front().accumulation);
  double weight = 0;
  for (const RankState& rank : saved.ranks) {
    const auto other = Learner::Accumulation::from_state(rank.accumulation);
    weight += other.weight.read();
    if (!own.losses_have_weights) own.losses_have_weights = other.losses_have_weights;
    tracker_.merge_state_dict(rank.epoch_values, /*is_first=*/&rank == &saved.ranks.front());
  }
  // Weighted gradients and their weight are sums, which the ranks will average. So each holds its share of the whole.
  const auto ranks = static_cast<double>(run_.parallelism->ranks().total);
  own.weight = weight / ranks;
  if (own.losses_have_weights == true) learner_.scale_gradients(static_cast<double>(saved.ranks.size()) / ranks);
  if (tracker_.shares_steps()) run_.consensus.announce_shared_steps();
  if (run_.loaders.training().is_shared()) feeds_.resume_at(loader_position(run_, saved));
}

}  // namespace fulgur::detail
