// The fit loop's part of a checkpoint.

#include "base/messages.h"
#include "core/monitor.h"
#include "device/random_state.h"
#include "device/streams.h"
#include "distributed/access.h"
#include "loops/conditions.h"
#include "loops/fit_loop.h"
#include "loops/lightning_loops.h"

namespace fulgur::detail {
namespace {

using Next = Cursor::Next;

/// Where Lightning keeps it.
constexpr const char* scaler_key = "MixedPrecision";

State saved(const DeviceScalars& readings) {
  State::Dict entries;
  for (const auto& [key, reading] : readings) entries.emplace_back(key, reading.state());
  return entries;
}

DeviceScalars restored(const State& state) {
  const auto scalars = state.as<Scalars>();
  return {scalars.begin(), scalars.end()};
}

}  // namespace

State FitLoop::rank_state(std::int64_t lane) {
  const VirtualRanks& ranks = run_.ranks();
  const LatestValues& board = run_.board();
  // Once they have been stepped on, gradients matter only to a module that zeroes them itself. Virtual ranks all have
  // the same, and rank 0's buffers are in the checkpoint anyway.
  const bool is_first = ranks.rank_of(lane) == 0;
  const bool gradients_matter = (cursor_.accumulating() || !run_.automatic_optimization()) && (is_first || !ranks.on());
  const NamedTensors buffers = is_first ? NamedTensors() : ranks.buffers(run_.module(), lane);
  return State::Dict{{"random_state", ranks.random_state(lane).state_dict()},
                     {"stream", source_ ? source_->state_dict() : stream_position_},
                     {"buffers", State::Dict(buffers.begin(), buffers.end())},
                     {"gradients", gradients_matter ? gradients_of(run_.module()) : State::Dict()},
                     {"accumulation", learner_.accumulation().state_dict()},
                     {"epoch_values", tracker_.state_dict(lane)},
                     {"callback_metrics", saved(board.callbacks)},
                     {"logged_metrics", saved(board.loggers)},
                     {"progress_bar_metrics", saved(board.progress_bar)}};
}

void FitLoop::record_state() {
  // If a rank dies first, the collectives below throw, rather than let its unfinished average into a checkpoint.
  if (run_.world_size() > 1) wait_for(run_.device());
  tracker_.reduce_epoch();
  run_.ranks().spread_changes();
  State::List ranks;
  for (std::int64_t lane = 0; lane < run_.ranks().lanes().count; ++lane) ranks.push_back(rank_state(lane));
  for (State::List& others :
       to_rank_zero(run_.group(), "saving a checkpoint", run_.is_global_zero() ? State::List() : ranks)) {
    std::ranges::move(others, std::back_inserter(ranks));
  }
  State training = State::Dict{{"cursor", State::of(cursor_)},
                               {"epoch_batches", training_loader().size()},
                               {"accumulate_grad_batches", options_.accumulate_grad_batches},
                               {"module", flags_.changes()},
                               {"pending_stops", run_.consensus().state_dict()},
                               {"environment", conditions_of(run_)},
                               {"ranks", std::move(ranks)}};
  if (run_.ranks().on()) training["random_state"] = RandomState(run_.device()).state_dict();
  State::Dict extra_entries;
  if (learner_.scaler()) extra_entries.emplace_back(scaler_key, learner_.scaler()->state_dict());
  run_.record_training(std::move(training), std::move(extra_entries));
}

void FitLoop::restore_position(Checkpoint& checkpoint) {
  const State* training = checkpoint.training();
  cursor_ = training ? training->at("cursor").as<Cursor>() : cursor_from_lightning(checkpoint.state());
  require(std::min({cursor_.epoch, cursor_.batches, cursor_.accumulate_grad_batches - 1}) >= 0,
          "its position is damaged.");
  const State* scaler = checkpoint.state().find(scaler_key);
  if (scaler && learner_.scaler() && !scaler->entries().empty()) learner_.scaler()->load_state_dict(*scaler);
  // A Timer asks again if its time is still up, and the run may have been given more.
  cursor_.stop_requests.erase(std::string(time_is_up));
  // The saved factor may be a callback's, and stays unless the option itself has changed.
  if (!training || training->at("accumulate_grad_batches").as<std::int64_t>() != options_.accumulate_grad_batches) {
    cursor_.accumulate_grad_batches = options_.accumulate_grad_batches;
  }
}

void FitLoop::restore_rest(Checkpoint& checkpoint) {
  const LimitedLoader& loader = training_loader();
  const State* training = checkpoint.training();
  const auto note_end = [&] { cursor_.exhausted |= loader.size() && cursor_.batches >= *loader.size(); };
  if (!training) {
    note_end();
    inform("this checkpoint has no random state or partial sums, so the run won't repeat the first one bit for bit.");
    if (cursor_.next == Next::Validation && !validation_is_due()) cursor_.next = Next::Batch;
    if (cursor_.next == Next::Batch && !cursor_.accumulating()) ++cursor_.logger_step;
  } else {
    compare_conditions(run_, training->at("environment").as<Value>());
    const bool ranks_fit = restore_ranks(*training);
    note_end();
    flags_.apply(training->at("module"));
    run_.consensus().load_state_dict(training->at("pending_stops"));
    run_.withdraw_stop(time_is_up);
    if (ranks_fit) warn_if_inexact(loader, training->at("epoch_batches").as<std::optional<std::int64_t>>());
  }

  // The limits may have changed. An epoch that they cut short goes on, and one that they now cut short ends.
  const bool was_cut_short = cursor_.next == Next::EpochStart && cursor_.batches > 0 && !cursor_.exhausted;
  if (was_cut_short && cursor_.stop_requests.empty() && !out_of_steps() && cursor_.epoch > 0) {
    --cursor_.epoch;
    cursor_.next = Next::Batch;
  }
  if (cursor_.next == Next::Validation && !schedule_) finish_batch();
  if (cursor_.next == Next::Batch || cursor_.next == Next::EpochEnd) cursor_.next = batch_or_epoch_end();
}

bool FitLoop::restore_ranks(const State& training) {
  const State::List& ranks = training.at("ranks").items();
  const VirtualRanks& own = run_.ranks();
  const State* between_turns = training.find("random_state");
  const bool fits = std::ssize(ranks) == own.total() && (between_turns != nullptr) == own.on();
  const State& rank = ranks.at(fits ? own.rank_of(0) : 0);
  RandomState random(run_.device());
  random.load_state_dict(between_turns ? *between_turns : rank.at("random_state"));
  random.apply();
  tracker_.clear();
  run_.board() = {.callbacks = restored(rank.at("callback_metrics")),
                  .loggers = restored(rank.at("logged_metrics")),
                  .progress_bar = restored(rank.at("progress_bar_metrics"))};
  if (fits) {
    stream_position_ = rank.at("stream");
    stream_must_seek_ = true;
    if (source_ && !stream_position_.is_null()) source_->load_state_dict(stream_position_);
    learner_.accumulation().load_state_dict(rank.at("accumulation"));
    restore_gradients(run_.module(), (own.on() ? ranks.front() : rank).at("gradients"));
    for (std::int64_t lane = 0; lane < own.lanes().count; ++lane) restore_rank(ranks[own.rank_of(lane)], lane);
    return true;
  }
  warn(
      "the checkpoint is of {} {}ranks, and this run has {}{}. Weights and optimizers are restored, but the run is no "
      "longer exact.",
      ranks.size(), between_turns ? "virtual " : "", own.total(), own.on() ? " virtual ones" : "");
  start_ranks();
  // About as many samples of the epoch are behind.
  const std::optional<std::int64_t> size = training_loader().size();
  cursor_.batches = cursor_.batches * std::ssize(ranks) / own.total();
  if (size && (cursor_.exhausted || cursor_.batches > *size)) cursor_.batches = *size;
  return false;
}

void FitLoop::restore_rank(const State& rank, std::int64_t lane) {
  run_.ranks().restore(run_.module(), lane, rank.at("random_state"), rank.at("buffers"));
  tracker_.load_state_dict(rank.at("epoch_values"), lane, cursor_.batches > 0 && cursor_.next != Next::EpochStart);
  if (tracker_.shares_steps()) run_.consensus().announce_shared_steps();
}

void FitLoop::warn_if_inexact(const LimitedLoader& loader, std::optional<std::int64_t> earlier_size) const {
  if (loader.size() != earlier_size) {
    warn(
        "an epoch had {} batches when the checkpoint was saved, and has {} now, so the run won't repeat the first one.",
        earlier_size ? std::to_string(*earlier_size) : "unknown many",
        loader.size() ? std::to_string(*loader.size()) : "unknown many");
  }
  if (loader.is_stream() && stream_position_.is_null() && cursor_.total_batches > 0) {
    warn(
        "the training data is a stream that saves no position, so it starts the epoch over and skips the batches that "
        "were trained on. That is exact only if it repeats itself. To be sure, override its state_dict and "
        "load_state_dict, or use a Dataset. For Trainer::start, give it a source.");
  }
}

}  // namespace fulgur::detail
