#pragma once

// The layout of a checkpoint, which docs/reference/checkpoint-format.md describes. The keys are spelt out in
// format.cpp, so the fields here can be renamed without changing what is stored.

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <fulgur/core/callback.h>
#include <fulgur/data/source.h>
#include <fulgur/loggers/logger.h>
#include <fulgur/state/state.h>

#include "base/text.h"
#include "checkpoint/origin.h"
#include "core/cursor.h"
#include "optim/rescheduling.h"

namespace fulgur::detail {

inline constexpr std::int64_t checkpoint_format = 3;

/// What one rank, real or virtual, has of the model that the others don't.
struct ReplicaState {
  State random_state;
  /// Empty for rank 0, whose buffers are among the weights.
  State buffers;
  State gradients;
};

/// What differs from rank to rank.
struct RankState {
  ReplicaState replica;
  /// The position in a stream of training data.
  State stream;
  /// What is known of the batch that had been read ahead from it.
  State next_batch;
  State accumulation;
  State epoch_values;
  State callback_metrics;
  State logged_metrics;
  State progress_bar_metrics;
  /// See `LatestValues`.
  std::map<std::string, std::int64_t, std::less<>> measured_after;
  std::set<std::string, std::less<>> rising;
  /// See `TrainerState`.
  std::int64_t predictions = 0;
};

/// The reasons for which a stop has been requested.
using StopRequests = std::set<std::string, std::less<>>;
/// Batches by evaluation loader since it was asked for, which is the loggers' axis for its step values.
using EvaluatedBatches = std::map<std::int64_t, std::int64_t>;

/// What an exact resume needs beside weights, optimizers and callbacks. All ranks share what is not in `ranks`.
/// What format 1 lacks has its default.
struct FitState {
  Cursor cursor{};
  StopRequests stop_requests{};
  EvaluatedBatches evaluated{};
  std::optional<std::int64_t> epoch_batches{};
  /// Over all ranks that share the data.
  std::optional<std::int64_t> samples_per_batch{};
  LoaderLayout loader{};
  /// The option; the factor in effect is the cursor's.
  std::int64_t accumulate_grad_batches = 1;
  bool has_accumulation_plan = false;
  State module_flags{};
  std::map<std::string, bool> pending_stops{};
  Value environment{};
  std::vector<RankState> ranks{};
  /// With virtual ranks, the stream that is no rank's. Otherwise null.
  State shared_random_state{};
  std::vector<std::string> optimizer_names{};
  /// See `configured_options`.
  Value optimizer_options{};
  /// The names of the optimizers' parameters, in their order.
  std::vector<std::string> optimized{};
  std::vector<std::string> scheduler_names{};
  /// When each is stepped, in words.
  std::vector<std::string> scheduler_intervals{};
  ScheduleRecord schedules{};
  /// The parameters that no step has changed.
  std::optional<std::vector<std::string>> untrained{};
  State loggers{};
  std::uint64_t seed = 0;
  /// What Lightning keeps at the top of the file: the states of the gradient scaler and the data module. These are
  /// written with the rest, and read from there.
  State::Dict top_entries{};
};

inline constexpr const char* scaler_key = "MixedPrecision";

State encode(const Origin& origin);
State encode(const RankState& rank);
State encode(const FitState& fit);

/// These throw if something is missing or impossible.
Origin decode_origin(const State& state);
RankState decode_rank_state(const State& state);
FitState decode_fit_state(const State& state);

/// `checkpoint` without what only resuming needs.
State weights_only(State checkpoint);

inline std::string key_of(const Callback& callback) { return callback.state_key(); }
inline std::string key_of(const Logger& logger) { return short_type_name(typeid(logger)); }
inline std::string key_of_data_module(const Stateful& data) { return short_type_name(typeid(data)); }

/// Each of `owners` with its key in a checkpoint. Those that would share one are numbered.
template <class Owner>
std::vector<std::pair<std::string, Owner*>> with_keys(const std::vector<std::shared_ptr<Owner>>& owners) {
  std::vector<std::pair<std::string, Owner*>> result;
  std::map<std::string, int> seen;
  for (const auto& owner : owners) {
    const std::string key = key_of(*owner);
    result.emplace_back(++seen[key] == 1 ? key : text("{}#{}", key, seen[key]), owner.get());
  }
  return result;
}

}  // namespace fulgur::detail
