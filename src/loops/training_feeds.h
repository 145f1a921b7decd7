#pragma once

#include <vector>

#include "loops/run.h"

namespace fulgur::detail {

/// Reads the training loader from where the cursor stands, with a feed for each own rank.
class TrainingFeeds {
 public:
  /// The state of `source`, if there is one, stands for the stream's.
  TrainingFeeds(Run& run, Stateful* source) : run_(run), source_(source) {}

  /// Collective. Adds each own rank's next batch to `items`.
  void fetch_into(std::vector<Feed::Item>& items);

  /// Ends the epoch's reading.
  void close() { feeds_.clear(); }

  /// A stream's state after the latest batch; null if there is none.
  State position() const { return source_ ? source_->state_dict() : position_; }
  void resume_at(const State& position);

  /// After that, warns if the batches to come may not be those of the first run, whose epochs had `earlier_size`.
  void warn_if_inexact(std::optional<std::int64_t> earlier_size) const;

 private:
  void open();
  void end_with_shortest_stream(Step& step);

  Run& run_;
  Stateful* source_;
  std::vector<Feed> feeds_;
  State position_;
  /// Whether the stream itself may be elsewhere.
  bool must_seek_ = false;
};

}  // namespace fulgur::detail
