#pragma once

#include <vector>

#include "loops/loaders.h"

namespace fulgur::detail {

/// Reads the training loader from where the cursor stands, with a feed for each own rank.
///
/// A stream is a batch ahead of training, and may have made that batch from earlier weights. So where it can, a
/// checkpoint holds the batch itself and the stream's state as it is then. Otherwise the state is taken after every
/// batch, and a resumed run reads the batch again and compares it. Several ranks do so too while the state is small,
/// because their longer streams can then go back at an epoch's end.
class TrainingFeeds {
 public:
  /// The state of `source`, if there is one, stands for the stream's.
  TrainingFeeds(const TrainerState& trainer, Loaders& loaders, BatchRunner& batches, UserCode& user, const Group& group,
                const OwnRanks& ranks, Stateful* source)
      : trainer_(trainer),
        loaders_(loaders),
        batches_(batches),
        user_(user),
        group_(group),
        ranks_(ranks),
        source_(source) {}

  /// Collective. Adds each own rank's next batch to `items`. Returns false if there is none, although the one before
  /// was not marked as the last.
  bool fetch_into(std::vector<Feed::Item>& items);
  bool has_source() const { return source_ != nullptr; }
  /// Ends the epoch's reading.
  void close();

  /// For a checkpoint: the stream's state, which is null if it has none, and what is known of the batch ahead.
  struct Position {
    State stream;
    State next_batch;
  };
  Position position() const;
  void resume_at(const Position& position);
  /// After that, warns if the batches to come may not be those of the first run, whose epochs had `earlier_size`.
  void warn_if_inexact(std::optional<std::int64_t> earlier_size) const;

 private:
  void open();
  void avoid_large_copies();
  AnyBatch restored_batch(const State& next_batch) const;
  void end_with_shortest_stream(Step& step);

  const TrainerState& trainer_;
  Loaders& loaders_;
  BatchRunner& batches_;
  UserCode& user_;
  const Group& group_;
  const OwnRanks& ranks_;
  Stateful* source_;
  std::vector<Feed> feeds_;
  /// The stream, while its state is taken only on demand.
  std::shared_ptr<Stateful> live_;
  /// Otherwise its state after the latest batch.
  State position_;
  /// Whether the stream itself may be elsewhere.
  bool must_seek_ = false;
  bool has_warned_of_copies_ = false;
  /// What was ahead when the feeds were closed, or what a checkpoint says of it.
  AnyBatch left_ahead_;
  State saved_ahead_;
};

}  // namespace fulgur::detail
