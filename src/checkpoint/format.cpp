#include "checkpoint/format.h"

#include <algorithm>
#include <array>

#include "base/messages.h"

namespace fulgur::detail {
namespace {

/// By `Cursor::Next`.
constexpr std::array<std::string_view, 4> next_names{"EpochStart", "Batch", "Validation", "EpochEnd"};

template <class T>
void read_entry(const State& state, std::string_view key, T& target) {
  target = state.at(key).as<T>();
}

/// For what earlier formats lack.
template <class T>
void read_if_present(const State& state, std::string_view key, T& target) {
  if (state.find(key)) read_entry(state, key, target);
}

State encode_cursor(const FitState& fit) {
  const Cursor& cursor = fit.cursor;
  return State::Dict{{"next", std::string(next_names.at(static_cast<std::size_t>(cursor.next)))},
                     {"epoch", cursor.epoch},
                     {"batches", cursor.batches},
                     {"exhausted", cursor.exhausted},
                     {"sample_shift", cursor.sample_shift},
                     {"group_start", cursor.group_start},
                     {"extra_groups", cursor.extra_groups},
                     {"total_batches", cursor.total_batches},
                     {"global_step", cursor.global_step},
                     {"logger_step", cursor.logger_step},
                     {"accumulate_grad_batches", cursor.accumulate_grad_batches},
                     {"stop_requests", State::of(fit.stop_requests)},
                     {"training_loaded_in", cursor.training_loaded_in},
                     {"validation_loaded_in", cursor.validation_loaded_in},
                     {"evaluated", State::of(fit.evaluated)}};
}

void decode_cursor(const State& state, FitState& fit) {
  Cursor& cursor = fit.cursor;
  const auto* next = std::ranges::find(next_names, state.at("next").as<std::string>());
  require(next != next_names.end(), "its position is damaged.");
  cursor.next = static_cast<Cursor::Next>(next - next_names.begin());
  read_entry(state, "epoch", cursor.epoch);
  read_entry(state, "batches", cursor.batches);
  read_entry(state, "exhausted", cursor.exhausted);
  read_if_present(state, "sample_shift", cursor.sample_shift);
  read_if_present(state, "group_start", cursor.group_start);
  read_if_present(state, "extra_groups", cursor.extra_groups);
  read_entry(state, "total_batches", cursor.total_batches);
  read_entry(state, "global_step", cursor.global_step);
  read_entry(state, "logger_step", cursor.logger_step);
  read_entry(state, "accumulate_grad_batches", cursor.accumulate_grad_batches);
  read_entry(state, "stop_requests", fit.stop_requests);
  read_entry(state, "training_loaded_in", cursor.training_loaded_in);
  read_entry(state, "validation_loaded_in", cursor.validation_loaded_in);
  read_entry(state, "evaluated", fit.evaluated);
}

}  // namespace

State encode(const Origin& origin) {
  State::List experiment;
  for (const auto& [role, kind, name, location, content] : origin.experiment) {
    experiment.emplace_back(State::Dict{{"role", role},
                                        {"kind", static_cast<int>(kind)},
                                        {"name", name},
                                        {"location", location},
                                        {"content", content}});
  }
  State::List keepers;
  for (const auto& [key, monitor, folder, best] : origin.keepers) {
    keepers.emplace_back(
        State::Dict{{"key", key}, {"monitor", monitor}, {"folder", folder.string()}, {"best", best.string()}});
  }
  State::List splits;
  for (const auto& [samples, seed] : origin.splits) splits.emplace_back(State::List{samples, seed});
  return State::Dict{{"experiment", experiment},
                     {"splits", splits},
                     {"configs", State::of(origin.configs)},
                     {"settings", origin.settings},
                     {"references", State::of(origin.references)},
                     {"keepers", keepers},
                     {"scores", State::of(origin.scores)},
                     {"meaning", origin.meaning},
                     {"nonfinite", State::of(origin.nonfinite)},
                     {"weights_id", origin.weights_id},
                     {"is_final", origin.is_final},
                     {"is_after_end", origin.is_after_end}};
}

Origin decode_origin(const State& state) {
  Origin origin;
  for (const State& saved : state.at("experiment").items()) {
    Ingredient& ingredient = origin.experiment.emplace_back();
    read_entry(saved, "role", ingredient.role);
    read_entry(saved, "kind", ingredient.kind);
    read_entry(saved, "name", ingredient.name);
    read_entry(saved, "location", ingredient.location);
    read_entry(saved, "content", ingredient.content);
  }
  for (const State& saved : state.at("keepers").items()) {
    KeeperRecord& keeper = origin.keepers.emplace_back();
    read_entry(saved, "key", keeper.key);
    read_entry(saved, "monitor", keeper.monitor);
    read_entry(saved, "folder", keeper.folder);
    read_entry(saved, "best", keeper.best);
  }
  for (const auto& [samples, seed] : state.at("splits").as<std::vector<std::array<std::int64_t, 2>>>())
    origin.splits[samples] = seed;
  read_entry(state, "configs", origin.configs);
  read_entry(state, "settings", origin.settings);
  read_entry(state, "references", origin.references);
  read_entry(state, "scores", origin.scores);
  read_entry(state, "meaning", origin.meaning);
  read_entry(state, "nonfinite", origin.nonfinite);
  read_entry(state, "weights_id", origin.weights_id);
  read_entry(state, "is_final", origin.is_final);
  read_entry(state, "is_after_end", origin.is_after_end);
  return origin;
}

State encode(const RankState& rank) {
  return State::Dict{{"random_state", rank.replica.random_state},
                     {"stream", rank.stream},
                     {"next_batch", rank.next_batch},
                     {"buffers", rank.replica.buffers},
                     {"gradients", rank.replica.gradients},
                     {"accumulation", rank.accumulation},
                     {"epoch_values", rank.epoch_values},
                     {"callback_metrics", rank.callback_metrics},
                     {"logged_metrics", rank.logged_metrics},
                     {"progress_bar_metrics", rank.progress_bar_metrics},
                     {"measured_after", State::of(rank.measured_after)},
                     {"rising", State::of(rank.rising)}};
}

RankState decode_rank_state(const State& state) {
  RankState rank{.replica = {.random_state = state.at("random_state"),
                             .buffers = state.at("buffers"),
                             .gradients = state.at("gradients")},
                 .stream = state.at("stream"),
                 .next_batch = state.find("next_batch") ? state.at("next_batch") : State(),
                 .accumulation = state.at("accumulation"),
                 .epoch_values = state.at("epoch_values"),
                 .callback_metrics = state.at("callback_metrics"),
                 .logged_metrics = state.at("logged_metrics"),
                 .progress_bar_metrics = state.at("progress_bar_metrics"),
                 .measured_after = {},
                 .rising = {}};
  read_if_present(state, "rising", rank.rising);
  read_if_present(state, "measured_after", rank.measured_after);
  return rank;
}

State encode(const FitState& fit) {
  State::List ranks;
  for (const RankState& rank : fit.ranks) ranks.push_back(encode(rank));
  State state = State::Dict{{"cursor", encode_cursor(fit)},
                            {"epoch_batches", fit.epoch_batches},
                            {"samples_per_batch", fit.samples_per_batch},
                            {"accumulate_grad_batches", fit.accumulate_grad_batches},
                            {"has_accumulation_plan", fit.has_accumulation_plan},
                            {"module", fit.module_flags},
                            {"pending_stops", State::of(fit.pending_stops)},
                            {"environment", fit.environment},
                            {"ranks", std::move(ranks)}};
  if (!fit.loader.kind.empty()) {
    state["loader"] =
        State::Dict{{"kind", fit.loader.kind}, {"batching", fit.loader.batching}, {"checksum", fit.loader.checksum}};
  }
  if (!fit.shared_random_state.is_null()) state["random_state"] = fit.shared_random_state;
  state["optimizers"] = State::of(fit.optimizer_names);
  state["optimizer_options"] = fit.optimizer_options;
  state["optimized"] = State::of(fit.optimized);
  state["schedulers"] = State::of(fit.scheduler_names);
  state["scheduler_intervals"] = State::of(fit.scheduler_intervals);
  state["scheduled_lrs"] = State::of(fit.schedules.lrs);
  state["scheduled_since"] = State::of(fit.schedules.first_steps);
  state["untrained"] = State::of(fit.untrained);
  state["loggers"] = fit.loggers;
  state["seed"] = fit.seed;
  return state;
}

FitState decode_fit_state(const State& state) {
  FitState fit;
  decode_cursor(state.at("cursor"), fit);
  read_entry(state, "epoch_batches", fit.epoch_batches);
  read_entry(state, "accumulate_grad_batches", fit.accumulate_grad_batches);
  fit.module_flags = state.at("module");
  read_entry(state, "pending_stops", fit.pending_stops);
  read_entry(state, "environment", fit.environment);
  for (const State& rank : state.at("ranks").items()) fit.ranks.push_back(decode_rank_state(rank));
  require(!fit.ranks.empty(), "it has the state of no rank.");
  if (const State* shared = state.find("random_state")) fit.shared_random_state = *shared;
  read_entry(state, "optimizers", fit.optimizer_names);
  read_if_present(state, "samples_per_batch", fit.samples_per_batch);
  if (const State* loader = state.find("loader")) {
    read_entry(*loader, "kind", fit.loader.kind);
    read_entry(*loader, "batching", fit.loader.batching);
    read_entry(*loader, "checksum", fit.loader.checksum);
  }
  read_if_present(state, "has_accumulation_plan", fit.has_accumulation_plan);
  read_if_present(state, "optimizer_options", fit.optimizer_options);
  read_if_present(state, "optimized", fit.optimized);
  read_if_present(state, "schedulers", fit.scheduler_names);
  read_if_present(state, "scheduler_intervals", fit.scheduler_intervals);
  read_if_present(state, "scheduled_lrs", fit.schedules.lrs);
  read_if_present(state, "scheduled_since", fit.schedules.first_steps);
  read_if_present(state, "untrained", fit.untrained);
  fit.loggers = state.at("loggers");
  read_entry(state, "seed", fit.seed);
  return fit;
}

State weights_only(State checkpoint) {
  for (const char* key : {"callbacks", "lr_schedulers", "optimizer_states"}) checkpoint.erase(key);
  checkpoint["fulgur"].erase("training");
  return checkpoint;
}

}  // namespace fulgur::detail
