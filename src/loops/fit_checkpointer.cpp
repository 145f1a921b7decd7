#include "loops/fit_checkpointer.h"

#include "checkpoint/check.h"
#include "checkpoint/compose.h"
#include "checkpoint/parameters.h"
#include "core/monitor.h"
#include "device/streams.h"
#include "diagnostics/conditions.h"
#include "state/tree.h"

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

FitState FitCheckpointer::state() {
  updater_.captured_step().confirm();
  // If a rank dies first, the collectives below throw, rather than let its unfinished average into a checkpoint.
  if (parts_.context.world_size() > 1) wait_for(parts_.settings.device);
  tracker_.reduce_epoch();
  updater_.follow_optimizers();
  FitState fit{.cursor = *trainer_.cursor,
               .stop_requests = trainer_.stop_requests,
               .evaluated = trainer_.evaluated,
               .accumulate_grad_batches = trainer_.options.accumulate_grad_batches,
               .has_accumulation_plan = parts_.planner.accumulation_plan() != nullptr,
               .seed = trainer_.seed};
  fit.ranks = gather_ranks(parts_.group, own_ranks());
  fit.epoch_batches = parts_.loaders.training().size();
  fit.samples_per_batch = parts_.loaders.training().samples_per_batch();
  fit.loader = parts_.loaders.training().layout();
  fit.module_flags = flags_.changes();
  fit.pending_stops = parts_.consensus.pending_stops();
  fit.environment = conditions_of(parts_.context, trainer_.seed);
  fit.shared_random_state = parts_.parallelism->shared_random_state();
  for (const auto& optimizer : trainer_.optimization.optimizers()) fit.optimizer_names.push_back(optimizer->name());
  fit.optimizer_options = optimizer_options_;
  fit.optimized = names_in_optimizers(parts_.module(), trainer_.optimization);
  for (const Schedule& schedule : trainer_.optimization.schedules()) {
    const optim::Scheduler& scheduler = *schedule.scheduler;
    fit.scheduler_names.push_back(short_type_name(typeid(scheduler)));
    fit.scheduler_intervals.push_back(interval_of(schedule));
  }
  fit.schedules = record_schedules(trainer_.optimization);
  fit.untrained = trainer_.untrained.names();
  fit.loggers = states_of_loggers(trainer_.loggers);
  if (updater_.scaler()) fit.top_entries.emplace_back(scaler_key, updater_.scaler()->state_dict());
  std::ranges::move(entries_of_data_module(parts_.data, parts_.data_hparams()), std::back_inserter(fit.top_entries));
  return fit;
}

std::vector<State> FitCheckpointer::own_ranks() {
  // Once they have been stepped on, gradients matter only to a module that zeroes them itself.
  const NamedTensors with_gradients = updater_.holds_gradients() ? updater_.parameters() : NamedTensors();
  const auto [stream, next_batch] = feeds_.position();
  const LatestValues& latest = trainer_.latest;
  std::vector<State> ranks;
  for (ReplicaState& replica : parts_.parallelism->save_replicas(parts_.module(), with_gradients)) {
    ranks.push_back(encode(RankState{.replica = std::move(replica),
                                     .stream = stream,
                                     .next_batch = next_batch,
                                     .accumulation = updater_.accumulation().state_dict(),
                                     .epoch_values = tracker_.state_dict(std::ssize(ranks)),
                                     .callback_metrics = state_of(latest.callbacks),
                                     .logged_metrics = state_of(latest.loggers),
                                     .progress_bar_metrics = state_of(latest.progress_bar),
                                     .measured_after = latest.measured_after,
                                     .rising = latest.rising,
                                     .predictions = trainer_.predictions}));
  }
  return ranks;
}

void FitCheckpointer::restore_callbacks(const StartingPoint& start) {
  const Checkpoint& checkpoint = start.checkpoint;
  if (start.restore.position) checkpoint.cursor();
  check_optimization_fits(checkpoint, trainer_.optimization, start.restore);
  if (start.resumed) {
    for (const RankState& rank : start.resumed->ranks) {
      check_replica_fits(rank.replica, parts_.module());
      Updater::Accumulation::from_state(rank.accumulation);
    }
  }
  // Half-accumulated gradients carry the scale too.
  const State* scaler =
      start.restore.optimizers || start.restore.position ? checkpoint.state().find(scaler_key) : nullptr;
  if (scaler && updater_.scaler() && !scaler->entries().empty()) updater_.scaler()->load_state_dict(*scaler);
  if (start.restore.callbacks) detail::restore_callbacks(checkpoint, trainer_.callbacks);
}

void FitCheckpointer::restore_run(StartingPoint& start) {
  const Checkpoint& checkpoint = start.checkpoint;
  const std::optional<FitState> saved = checkpoint.fit_state();
  optimizers_wait_ =
      start.resumed && start.restore.optimizers && lacks_groups(checkpoint, *saved, trainer_.optimization);
  take_changed_options(start, saved);
  if (!optimizers_wait_) restore_optimizers(start, saved);
  if (!start.restore.position) return;
  if (saved) {
    restore_loggers(*saved, trainer_.loggers, parts_.lineage.is_branch);
    trainer_.saved_at = checkpoint.saved_at();
  }
  trainer_.evaluated = saved ? saved->evaluated : EvaluatedBatches();
  trainer_.stop_requests = saved && start.restore.callbacks ? saved->stop_requests : StopRequests();
  // A Timer asks again if its time is still up, and the run may have been given more.
  trainer_.stop_requests.erase(std::string(time_is_up));
}

void FitCheckpointer::restore_optimizers(const StartingPoint& start, const std::optional<FitState>& saved) {
  const auto& [checkpoint, restore, rollback, resumed] = start;
  const Optimization& optimization = trainer_.optimization;
  if (saved && restore.optimizers) check_same_order(*saved, names_in_optimizers(parts_.module(), optimization));
  restore_optimization(checkpoint, optimization, restore, optimizer_options_,
                       saved ? saved->schedules : ScheduleRecord());
  restore_unregistered(checkpoint, unregistered_parameters(parts_.module(), optimization), restore.optimizers);
}

void FitCheckpointer::take_changed_options(StartingPoint& start, const std::optional<FitState>& saved) {
  if (!start.restore.optimizers || !start.restore.optimizer_options) return;
  State& state = start.checkpoint.state();
  if (const State* hparams = state.find("hyper_parameters"))
    report_changed_hparams(parts_.hparams(), hparams->as<Value>());
  const bool has_schedules = !state.at("lr_schedulers").items().empty();
  const bool is_recorded = saved && !saved->optimizer_options.is_null();
  const Value earlier =
      is_recorded ? saved->optimizer_options : options_in(state.at("optimizer_states"), has_schedules);
  // With a record of what the schedules gave, `reschedule` sees to their rates.
  apply_changed_options(state["optimizer_states"], optimizer_options_, earlier,
                        /*leaves_schedules=*/has_schedules && saved && !saved->schedules.lrs.empty());
}

void FitCheckpointer::restore_late_groups(const StartingPoint& start) {
  if (!optimizers_wait_) return;
  add_missing_groups(start.checkpoint, *start.resumed, parts_.module(), trainer_.optimization);
  restore_optimizers(start, *start.resumed);
}

void FitCheckpointer::restore_values(const FitState& saved) {
  const RankState& first = saved.ranks[parts_.parallelism->has_ranks_of(saved) ? parts_.parallelism->ranks().first : 0];
  tracker_.clear();
  trainer_.latest = {.callbacks = values_from(first.callback_metrics),
                     .loggers = values_from(first.logged_metrics),
                     .progress_bar = values_from(first.progress_bar_metrics),
                     .batches = saved.cursor.total_batches,
                     .measured_after = first.measured_after,
                     .rising = first.rising};
  trainer_.predictions = first.predictions;
}

void FitCheckpointer::restore_ranks(const FitState& saved) {
  compare_conditions(parts_.context, trainer_.seed, saved.environment);
  const bool same_ranks = parts_.parallelism->has_ranks_of(saved);
  if (saved.cursor.accumulating() && !trainer_.cursor->accumulating()) updater_.keep_gradients();
  updater_.follow_optimizers();
  parts_.planner.warn_of_other_loader(saved);
  same_ranks ? restore_same_ranks(saved) : start_other_ranks(saved);
  if (tracker_.shares_steps()) parts_.consensus.announce_shared_steps();
  if (saved.cursor.accumulating()) updater_.resize_group(saved);
  flags_.apply(saved.module_flags);
  for (const auto& [reason, wanted] : saved.pending_stops) parts_.consensus.request_stop(reason, wanted);
  parts_.context.withdraw_stop(time_is_up);
}

void FitCheckpointer::restore_same_ranks(const FitState& saved) {
  const OwnRanks& ranks = parts_.parallelism->ranks();
  feeds_.resume_at(parts_.planner.loader_position(saved));
  updater_.accumulation() = Updater::Accumulation::from_state(saved.ranks[ranks.first].accumulation);
  parts_.parallelism->restore_replicas(parts_.module(), updater_.parameters(), saved);
  for (std::int64_t index = 0; index < ranks.count; ++index)
    tracker_.load_state_dict(saved.ranks[ranks.rank_at(index)].epoch_values, index);
  feeds_.warn_if_inexact(saved.epoch_batches);
}

void FitCheckpointer::start_other_ranks(const FitState& saved) {
  parts_.parallelism->restart_ranks(parts_.module(), updater_.parameters(), saved);
  Updater::Accumulation& own = updater_.accumulation() =
      Updater::Accumulation::from_state(saved.ranks.front().accumulation);
  double weight = 0;
  for (const RankState& rank : saved.ranks) {
    const auto other = Updater::Accumulation::from_state(rank.accumulation);
    weight += other.weight.read();
    if (!own.losses_have_weights) own.losses_have_weights = other.losses_have_weights;
    tracker_.merge_state_dict(rank.epoch_values, /*is_first=*/&rank == &saved.ranks.front());
  }
  // Weighted gradients and their weight are sums, which the ranks will average. So each holds its share of the whole.
  const auto ranks = static_cast<double>(parts_.parallelism->ranks().total);
  own.weight = weight / ranks;
  if (own.losses_have_weights == true) updater_.scale_gradients(static_cast<double>(saved.ranks.size()) / ranks);
  if (parts_.loaders.training().is_shared()) feeds_.resume_at(parts_.planner.loader_position(saved));
}

}  // namespace fulgur::detail
