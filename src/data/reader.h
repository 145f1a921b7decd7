#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include <fulgur/data/source.h>

namespace fulgur::detail {

struct ReaderPlan {
  /// Makes the batch of that number, or an empty one if the data has ended. With at most one worker it is called in
  /// order, and not after the end.
  std::function<Fetched(std::int64_t)> make;
  std::int64_t first;
  std::int64_t end;
  std::int64_t workers;
  std::int64_t prefetch_factor;
  Destination destination;
};

/// Reads from `plan.first` to before `plan.end`. What a worker throws or warns of comes out of `next()` at the place of
/// its batch, just as it would without workers. They use the caller's stream on the destination, and pin the batches.
std::unique_ptr<Reader> make_reader(ReaderPlan plan);

}  // namespace fulgur::detail
