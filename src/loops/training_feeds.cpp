#include "loops/training_feeds.h"

#include "base/messages.h"
#include "data/combined_position.h"
#include "distributed/access.h"
#include "state/formats.h"
#include "state/tree.h"

namespace fulgur::detail {
namespace {

constexpr std::size_t most_bytes_copied_per_batch = 1U << 20U;

/// Whether a checkpoint can hold the batch that has been read ahead.
bool can_save_batches(const StreamTraits& stream) {
  return !stream.reads_ahead || (stream.slots && !stream.has_workers);
}

std::size_t bytes_of_state(const State& state) {
  std::size_t bytes = sizeof(State);
  if (const auto* tensor = state.get_if<at::Tensor>(); tensor != nullptr && tensor->defined())
    bytes += tensor->numel() * tensor->itemsize();
  if (const auto* text = state.get_if<std::string>()) bytes += text->size();
  if (const auto* list = state.get_if<State::List>()) {
    for (const State& item : *list) bytes += bytes_of_state(item);
  }
  if (const auto* dict = state.get_if<State::Dict>()) {
    for (const auto& [key, item] : *dict) bytes += bytes_of_state(item);
  }
  return bytes;
}

}  // namespace

bool TrainingFeeds::fetch_into(std::vector<Feed::Item>& items) {
  if (feeds_.empty()) open();
  const LimitedLoader& loader = loaders_.training();
  const bool reads_ahead = loader.stream() == nullptr || loader.stream()->reads_ahead;
  const bool must_agree = group_.size() > 1 && loader.is_stream();
  bool is_over =
      reads_ahead ? feeds_.front().is_over() : user_.within(site::loading, [&] { return feeds_.front().is_over(); });
  if (must_agree && (!reads_ahead || feeds_.front().may_have_ended())) is_over = group_.all_reduce(is_over ? 1 : 0) > 0;
  if (is_over) return false;

  for (Feed& feed : feeds_) items.push_back(batches_.fetch(feed));
  position_ = std::move(items.front().position);
  avoid_large_copies();
  if (must_agree && reads_ahead) end_with_shortest_stream(items.front().step);
  const State saved = std::exchange(saved_ahead_, {});
  if (const State* checksum = saved.find("checksum");
      checksum != nullptr && checksum->as<std::uint32_t>() != checksum_of(items.front().batch.tensors())) {
    warn(
        "the training stream gives another batch than it had read ahead, so the run won't repeat the first one. If it "
        "reads the model, turn the loader's read_ahead off. Otherwise its state_dict lacks something.");
  }
  return true;
}

void TrainingFeeds::open() {
  const LimitedLoader& loader = loaders_.training();
  const StreamTraits* stream = loader.stream();
  const Cursor& cursor = *trainer_.cursor;
  const bool seeks = std::exchange(must_seek_, false);
  if (!seeks || (cursor.batches == 0 && cursor.sample_shift == 0)) saved_ahead_ = {};
  left_ahead_ = {};
  const bool is_at_hand = stream != nullptr && can_save_batches(*stream);
  live_ = is_at_hand && (!stream->reads_ahead || group_.size() == 1) ? stream->stream : nullptr;
  const Pass pass{.epoch = cursor.epoch,
                  .first = cursor.batches,
                  .position = seeks ? position_ : State(),
                  .shift = cursor.sample_shift,
                  .with_positions = !is_at_hand,
                  .seed = trainer_.seed};
  user_.within(site::loading, [&] {
    for (std::int64_t index = 0; index < ranks_.count; ++index)
      feeds_.emplace_back(loader, pass, index, restored_batch(saved_ahead_));
  });
  feeds_.front().check_order();
  if (stream && !stream->reads_ahead) feeds_.front().stop_reading_ahead();
  if (is_at_hand && !live_) feeds_.front().take_positions_of(stream->stream.get());
}

void TrainingFeeds::close() {
  if (!feeds_.empty()) left_ahead_ = feeds_.front().ahead();
  feeds_.clear();
}

void TrainingFeeds::avoid_large_copies() {
  if (live_ || has_warned_of_copies_ || bytes_of_state(position_) <= most_bytes_copied_per_batch) return;
  if (const StreamTraits* stream = loaders_.training().stream(); stream != nullptr && can_save_batches(*stream)) {
    live_ = stream->stream;
    position_ = {};
    feeds_.front().take_positions_of(nullptr);
    return;
  }
  has_warned_of_copies_ = true;
  warn(
      "the training stream's state of {} MiB is copied after every batch, because it is read ahead. Give the Trainer "
      "its loader alone, with read_ahead turned off.",
      bytes_of_state(position_) >> 20U);
}

AnyBatch TrainingFeeds::restored_batch(const State& next_batch) const {
  const State* tensors = next_batch.find("tensors");
  if (!tensors) return {};
  const StreamTraits* stream = loaders_.training().stream();
  AnyBatch batch = stream && stream->slots ? stream->slots->blank() : AnyBatch();
  const std::vector<at::Tensor*> slots = batch ? stream->slots->of(batch) : std::vector<at::Tensor*>();
  if (!batch || tensors->items().size() != slots.size()) {
    warn("the batch that the training stream had read ahead can't be restored, and is left out.");
    return {};
  }
  for (std::size_t i = 0; i < slots.size(); ++i) {
    if (!tensors->items()[i].is_null()) *slots[i] = tensors->items()[i].as<at::Tensor>().clone();
  }
  return batch;
}

TrainingFeeds::Position TrainingFeeds::position() const {
  if (source_) return {source_->state_dict(), {}};
  Position position{live_ ? live_->state_dict() : position_, saved_ahead_};
  const AnyBatch& ahead = feeds_.empty() ? left_ahead_ : feeds_.front().ahead();
  if (position.stream.is_null() || !ahead || trainer_.cursor->exhausted || loaders_.training().is_indexed())
    return position;
  if (!live_) return {position.stream, State::Dict{{"checksum", checksum_of(ahead.tensors())}}};
  State::List tensors;
  for (const at::Tensor* slot : loaders_.training().stream()->slots->of(ahead)) {
    if (!slot->defined() || is_writable(*slot)) tensors.emplace_back(*slot);
  }
  return {position.stream, State::Dict{{"tensors", std::move(tensors)}}};
}

// A longer stream has been read ahead, and goes back if it can.
void TrainingFeeds::end_with_shortest_stream(Step& step) {
  const bool ends = group_.all_reduce(step.is_last_batch ? 1 : 0) > 0;
  must_seek_ = ends && !step.is_last_batch;
  if (ends && loaders_.training().is_shared()) {
    position_ = from_rank_zero(group_, "the end of a stream", position_);
    must_seek_ = true;
  }
  step.is_last_batch = ends;
}

void TrainingFeeds::resume_at(const Position& position) {
  position_ = position.stream;
  saved_ahead_ = position.next_batch;
  must_seek_ = true;
  if (source_ && !position_.is_null()) source_->load_state_dict(position_);
}

void TrainingFeeds::warn_if_inexact(std::optional<std::int64_t> earlier_size) const {
  const LimitedLoader& loader = loaders_.training();
  if (loader.size() != earlier_size) {
    warn(
        "an epoch had {} batches when the checkpoint was saved, and has {} now, so the run won't repeat the first one.",
        earlier_size ? std::to_string(*earlier_size) : "unknown many",
        loader.size() ? std::to_string(*loader.size()) : "unknown many");
  }
  const bool has_position = !position_.is_null() && (!loader.is_combined() || CombinedPosition::is_complete(position_));
  if (loader.is_indexed() || has_position || trainer_.cursor->total_batches == 0) return;
  if (loader.stream() == nullptr && !loader.is_combined()) {
    warn("the checkpoint saves no position of your batches. To repeat the first run, give Trainer::start a source.");
  } else {
    warn(
        "the training data is a stream that saves no position, so it starts the epoch over and skips the batches that "
        "were trained on. That is exact only if it repeats itself. To be sure, override its state_dict and "
        "load_state_dict, or use a Dataset.");
  }
}

}  // namespace fulgur::detail
