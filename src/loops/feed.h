#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include <fulgur/core/event.h>
#include <fulgur/core/options.h>
#include <fulgur/data/source.h>
#include <fulgur/distributed/group.h>

#include "distributed/own_ranks.h"

namespace fulgur::detail {

/// This process's part of a loader, with the Trainer's limit applied to it.
class LimitedLoader {
 public:
  /// Throws if the loader is empty or the limit leaves nothing of it. `stage` is the loop that it serves. In training
  /// all ranks get the same size, and otherwise some may get nothing. Collective if the ranks load different data.
  LimitedLoader(SourcePtr source, Stage stage, std::int64_t index, const TrainerOptions& options, const Group& group,
                const OwnRanks& ranks, Destination destination);

  /// Batches in an epoch of the first own rank: exact, or the most there can be for a stream.
  std::optional<std::int64_t> size() const { return sizes_.front(); }
  /// Whether its length is unknown, as a stream's is. If it `is_indexed` all the same, it needs no state to resume.
  bool is_stream() const { return is_stream_; }
  bool is_indexed() const { return source_->is_indexed(); }
  bool is_combined() const { return !layout_.batching.empty(); }

  /// Whether all ranks read the same data, and each keeps its part.
  bool is_shared() const {
    return shard_.by != Shard::By::Nothing && (stream() == nullptr || !stream()->shards_itself);
  }
  /// Null unless it reads a `Stream`.
  const StreamTraits* stream() const { return source_->stream(); }
  /// See `Source`. Where the ranks load different data, the first two are rank 0's. Only training has a layout.
  std::int64_t samples_per_batch() const { return samples_per_batch_; }
  const LoaderLayout& layout() const { return layout_; }
  std::int64_t batch_after(std::int64_t samples, const State& position) const {
    return source_->batch_after({.position = position, .limit = size(), .in_order = in_order_, .shard = shard_},
                                samples);
  }

 private:
  friend class Feed;

  void agree_on_data();

  SourcePtr source_;
  Stage stage_;
  std::int64_t index_;
  bool in_order_;
  Shard shard_;
  Destination destination_;
  bool is_stream_;
  std::int64_t samples_per_batch_;
  LoaderLayout layout_;
  /// The ranks among which it is divided, and the seed that they go by if each has its own.
  Group group_;
  std::optional<std::uint64_t> common_seed_;
  /// By own rank.
  std::vector<std::optional<std::int64_t>> sizes_;
};

/// The option that limits the loop of `stage`.
const Amount& batch_limit(const TrainerOptions& options, Stage stage);

/// One epoch of a loader. It knows which batch is the last, by reading a stream one batch ahead.
class Feed {
 public:
  struct Item {
    AnyBatch batch;
    Step step{};
    /// A stream's state after this batch.
    State position{};
    /// Seconds that it took to get.
    double waited = 0;
  };

  /// The loader's own limit and order are added to `pass`. It feeds the own rank at `index`.
  /// If the first batch has been read already, it is `ahead`, and the pass has the position after it.
  Feed(LimitedLoader loader, Pass pass, std::int64_t index, AnyBatch ahead = {});

  /// Collective, if the loader has a sampler. Throws unless that has given all ranks the same order.
  void check_order() const;

  /// Whether there is nothing at all for this rank to evaluate. Ask before the first item.
  bool is_idle();

  /// Otherwise there is at least one item, and none after the one marked as last.
  Item next();

  /// From now on nothing is read ahead, and so an item may be the last without being marked. Ask `is_over` before each.
  void stop_reading_ahead() { reads_ahead_ = false; }
  bool is_over();
  /// Whether it resumes a stream, whose end the earlier run may not have looked for.
  bool may_have_ended() const { return loader_.is_stream() && given_ == first_; }
  /// Items get the state of `stream`, which is read on this thread, as their position. Null ends that.
  void take_positions_of(const Stateful* stream) { positioned_ = stream; }
  /// The batch that has been read and not yet given, if any.
  const AnyBatch& ahead() const { return ahead_.batch; }

 private:
  LimitedLoader loader_;
  std::optional<std::int64_t> size_;
  std::int64_t epoch_;
  std::unique_ptr<Reader> reader_;
  Fetched ahead_;
  const Stateful* positioned_ = nullptr;
  std::int64_t first_;
  std::int64_t given_;
  bool reads_ahead_ = true;
  double waited_ = 0;
};

}  // namespace fulgur::detail
