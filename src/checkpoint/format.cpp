#include "checkpoint/format.h"

#include <algorithm>
#include <array>

#include "base/messages.h"

namespace fulgur::detail {
namespace {

/// By `Cursor::Next`.
constexpr std::array<std::string_view, 4> next_names{"EpochStart", "Batch", "Validation", "EpochEnd"};

/// `Origin::splits`, which is stored as a list of pairs.
using StoredSplits = decltype(Origin::splits);

/// What earlier formats lack keeps its default.
enum class Presence { Required, MayLack };

/// The lists of entries below take this or an `EntryReader`, and so say both how to write and how to read.
struct EntryWriter {
  State& state;

  template <class T>
  void operator()(std::string_view key, const T& field, Presence = Presence::Required) const {
    if constexpr (std::same_as<T, State>) {
      state[key] = field;
    } else if constexpr (std::same_as<T, Cursor::Next>) {
      state[key] = std::string(next_names.at(static_cast<std::size_t>(field)));
    } else if constexpr (std::same_as<T, Ingredient::Kind>) {
      state[key] = static_cast<int>(field);
    } else if constexpr (std::same_as<T, StoredSplits>) {
      state[key] = State::of(std::vector<typename T::value_type>(field.begin(), field.end()));
    } else {
      state[key] = State::of(field);
    }
  }

  /// Whether there is an entry that is written only if it `is_set`.
  // NOLINTNEXTLINE(readability-convert-member-functions-to-static): it is called as the reader's is
  bool has(std::string_view, bool is_set) const { return is_set; }
  EntryWriter within(std::string_view key) const { return {state[key]}; }

  void list(std::string_view key, const auto& items, const auto& entries_of_item) const {
    State::List written;
    for (const auto& item : items) entries_of_item(EntryWriter{written.emplace_back()}, item);
    state[key] = std::move(written);
  }
};

struct EntryReader {
  const State& state;

  template <class T>
  void operator()(std::string_view key, T& field, Presence presence = Presence::Required) const {
    if (presence == Presence::MayLack && !state.find(key)) return;
    const State& saved = state.at(key);
    if constexpr (std::same_as<T, State>) {
      field = saved;
    } else if constexpr (std::same_as<T, Cursor::Next>) {
      const auto* next = std::ranges::find(next_names, saved.as<std::string>());
      require(next != next_names.end(), "its position is damaged.");
      field = static_cast<Cursor::Next>(next - next_names.begin());
    } else if constexpr (std::same_as<T, StoredSplits>) {
      for (const auto& [samples, seed] : saved.as<std::vector<std::array<std::int64_t, 2>>>()) field[samples] = seed;
    } else {
      field = saved.as<T>();
    }
  }

  bool has(std::string_view key, bool) const { return state.find(key) != nullptr; }
  EntryReader within(std::string_view key) const { return {state.at(key)}; }

  void list(std::string_view key, auto& items, const auto& entries_of_item) const {
    for (const State& saved : state.at(key).items()) entries_of_item(EntryReader{saved}, items.emplace_back());
  }
};

void origin_entries(const auto& entry, auto& origin) {
  entry.list("experiment", origin.experiment, [](const auto& part, auto& ingredient) {
    part("role", ingredient.role);
    part("kind", ingredient.kind);
    part("name", ingredient.name);
    part("location", ingredient.location);
    part("content", ingredient.content);
  });
  entry("splits", origin.splits);
  entry("configs", origin.configs);
  entry("settings", origin.settings);
  entry("references", origin.references);
  entry.list("keepers", origin.keepers, [](const auto& part, auto& keeper) {
    part("key", keeper.key);
    part("monitor", keeper.monitor);
    part("folder", keeper.folder);
    part("best", keeper.best);
  });
  entry("scores", origin.scores);
  entry("meaning", origin.meaning);
  entry("nonfinite", origin.nonfinite);
  entry("weights_id", origin.weights_id);
  entry("is_final", origin.is_final);
  entry("is_after_end", origin.is_after_end);
}

void cursor_entries(const auto& entry, auto& fit) {
  entry("next", fit.cursor.next);
  entry("epoch", fit.cursor.epoch);
  entry("batches", fit.cursor.batches);
  entry("exhausted", fit.cursor.exhausted);
  entry("sample_shift", fit.cursor.sample_shift, Presence::MayLack);
  entry("group_start", fit.cursor.group_start, Presence::MayLack);
  entry("extra_groups", fit.cursor.extra_groups, Presence::MayLack);
  entry("total_batches", fit.cursor.total_batches);
  entry("global_step", fit.cursor.global_step);
  entry("logger_step", fit.cursor.logger_step);
  entry("accumulate_grad_batches", fit.cursor.accumulate_grad_batches);
  entry("stop_requests", fit.stop_requests);
  entry("training_loaded_in", fit.cursor.training_loaded_in);
  entry("validation_loaded_in", fit.cursor.validation_loaded_in);
  entry("evaluated", fit.evaluated);
}

void rank_entries(const auto& entry, auto& rank) {
  entry("random_state", rank.replica.random_state);
  entry("stream", rank.stream);
  entry("next_batch", rank.next_batch, Presence::MayLack);
  entry("buffers", rank.replica.buffers);
  entry("gradients", rank.replica.gradients);
  entry("accumulation", rank.accumulation);
  entry("epoch_values", rank.epoch_values);
  entry("callback_metrics", rank.callback_metrics);
  entry("logged_metrics", rank.logged_metrics);
  entry("progress_bar_metrics", rank.progress_bar_metrics);
  entry("measured_after", rank.measured_after, Presence::MayLack);
  entry("rising", rank.rising, Presence::MayLack);
  entry("predictions", rank.predictions, Presence::MayLack);
}

void fit_entries(const auto& entry, auto& fit) {
  cursor_entries(entry.within("cursor"), fit);
  entry("epoch_batches", fit.epoch_batches);
  entry("samples_per_batch", fit.samples_per_batch, Presence::MayLack);
  entry("accumulate_grad_batches", fit.accumulate_grad_batches);
  entry("has_accumulation_plan", fit.has_accumulation_plan, Presence::MayLack);
  entry("module", fit.module_flags);
  entry("pending_stops", fit.pending_stops);
  entry("environment", fit.environment);
  entry.list("ranks", fit.ranks, [](const auto& part, auto& rank) { rank_entries(part, rank); });
  if (entry.has("loader", !fit.loader.kind.empty())) {
    const auto part = entry.within("loader");
    part("kind", fit.loader.kind);
    part("batching", fit.loader.batching);
    part("checksum", fit.loader.checksum);
  }
  if (entry.has("random_state", !fit.shared_random_state.is_null())) entry("random_state", fit.shared_random_state);
  entry("optimizers", fit.optimizer_names);
  entry("optimizer_options", fit.optimizer_options, Presence::MayLack);
  entry("optimized", fit.optimized, Presence::MayLack);
  entry("schedulers", fit.scheduler_names, Presence::MayLack);
  entry("scheduler_intervals", fit.scheduler_intervals, Presence::MayLack);
  entry("scheduled_lrs", fit.schedules.lrs, Presence::MayLack);
  entry("scheduled_since", fit.schedules.first_steps, Presence::MayLack);
  entry("untrained", fit.untrained, Presence::MayLack);
  entry("loggers", fit.loggers);
  entry("seed", fit.seed);
}

}  // namespace

State encode(const Origin& origin) {
  State state;
  origin_entries(EntryWriter{state}, origin);
  return state;
}

Origin decode_origin(const State& state) {
  Origin origin;
  origin_entries(EntryReader{state}, origin);
  return origin;
}

State encode(const RankState& rank) {
  State state;
  rank_entries(EntryWriter{state}, rank);
  return state;
}

RankState decode_rank_state(const State& state) {
  RankState rank;
  rank_entries(EntryReader{state}, rank);
  return rank;
}

State encode(const FitState& fit) {
  State state;
  fit_entries(EntryWriter{state}, fit);
  return state;
}

FitState decode_fit_state(const State& state) {
  FitState fit;
  fit_entries(EntryReader{state}, fit);
  require(!fit.ranks.empty(), "it has the state of no rank.");
  return fit;
}

State weights_only(State checkpoint) {
  for (const char* key : {"callbacks", "lr_schedulers", "optimizer_states"}) checkpoint.erase(key);
  checkpoint["fulgur"].erase("training");
  return checkpoint;
}

}  // namespace fulgur::detail
