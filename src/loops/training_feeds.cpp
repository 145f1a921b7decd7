#include "loops/training_feeds.h"

#include "base/messages.h"
#include "distributed/access.h"
#include "loops/batch.h"

namespace fulgur::detail {

void TrainingFeeds::fetch_into(std::vector<Feed::Item>& items) {
  if (feeds_.empty()) open();
  for (Feed& feed : feeds_) items.push_back(fetch(run_, feed));
  position_ = std::move(items.front().position);
  if (run_.world_size() > 1 && run_.loaders.training().is_stream()) end_with_shortest_stream(items.front().step);
}

void TrainingFeeds::open() {
  const LimitedLoader& loader = run_.loaders.training();
  const Cursor& cursor = run_.trainer.cursor;
  const State position = std::exchange(must_seek_, false) ? position_ : State();
  const Pass pass{.epoch = cursor.epoch, .first = cursor.batches, .position = position, .seed = run_.trainer.seed};
  run_.within(site::loading, [&] {
    for (std::int64_t index = 0; index < run_.parallelism->ranks().count; ++index)
      feeds_.emplace_back(loader, pass, index);
  });
}

// A longer stream has been read ahead, and goes back if it can.
void TrainingFeeds::end_with_shortest_stream(Step& step) {
  const bool ends = run_.group().all_reduce(step.is_last_batch ? 1 : 0) > 0;
  must_seek_ = ends && !step.is_last_batch;
  if (ends && run_.loaders.training().is_shared()) {
    position_ = from_rank_zero(run_.group(), "the end of a stream", position_);
    must_seek_ = true;
  }
  step.is_last_batch = ends;
}

void TrainingFeeds::resume_at(const State& position) {
  position_ = position;
  must_seek_ = true;
  if (source_ && !position.is_null()) source_->load_state_dict(position);
}

void TrainingFeeds::warn_if_inexact(std::optional<std::int64_t> earlier_size) const {
  const LimitedLoader& loader = run_.loaders.training();
  if (loader.size() != earlier_size) {
    warn(
        "an epoch had {} batches when the checkpoint was saved, and has {} now, so the run won't repeat the first one.",
        earlier_size ? std::to_string(*earlier_size) : "unknown many",
        loader.size() ? std::to_string(*loader.size()) : "unknown many");
  }
  if (loader.is_stream() && position_.is_null() && run_.trainer.cursor.total_batches > 0) {
    warn(
        "the training data is a stream that saves no position, so it starts the epoch over and skips the batches that "
        "were trained on. That is exact only if it repeats itself. To be sure, override its state_dict and "
        "load_state_dict, or use a Dataset. For Trainer::start, give it a source.");
  }
}

}  // namespace fulgur::detail
