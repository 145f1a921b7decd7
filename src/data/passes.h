#pragma once

// What the kinds of `Source` have in common.

#include <algorithm>
#include <functional>
#include <limits>
#include <memory>

#include <c10/util/FunctionRef.h>

#include <fulgur/data/source.h>

namespace fulgur::detail {

inline constexpr std::int64_t unlimited = std::numeric_limits<std::int64_t>::max();

/// Throws if the options are impossible.
DataLoaderOptions checked_options(DataLoaderOptions options);

/// `collate`, or if that is empty what the options call for.
Collate collate_or_default(Collate collate, const DataLoaderOptions& options);

Epoch epoch_of(const Pass& pass, const DataLoaderOptions& options);

/// Runs `code`, which orders an epoch. If the ranks share that, LibTorch's generator gives all the same numbers
/// meanwhile.
void in_common_order(const Pass& pass, const Epoch& epoch, c10::function_ref<void()> code);

/// The ranks take turns at the places of an epoch, `length` at a time.
struct RoundRobin {
  RoundRobin(const Shard& shard, std::int64_t batch_size)
      : length(shard.by == Shard::By::Batches ? batch_size : 1),
        rank(shard.by == Shard::By::Nothing ? 0 : shard.rank),
        ranks(shard.by == Shard::By::Nothing ? 1 : shard.ranks),
        padded(shard.by == Shard::By::PaddedSamples) {}

  /// How many of the first `places` are this rank's, and which its Nth is.
  std::int64_t count(std::int64_t places) const {
    const std::int64_t round = length * ranks;
    if (padded) return (places + round - 1) / round;
    return places / round * length + std::clamp<std::int64_t>(places % round - rank * length, 0, length);
  }
  std::int64_t place(std::int64_t nth) const { return (nth / length * ranks + rank) * length + nth % length; }

  std::int64_t length;
  std::int64_t rank;
  std::int64_t ranks;
  bool padded;
};

struct ReaderPlan {
  /// Makes the batch of that number, or an empty one if the data has ended. With at most one worker it is called in
  /// order, and not after the end.
  std::function<Fetched(std::int64_t)> make;
  std::int64_t first;
  std::int64_t end;
  std::int64_t workers;
  std::int64_t prefetch_factor;
  Destination destination;
  /// What `Reader::order` gives.
  std::optional<std::uint32_t> order{};
};

/// Reads from `plan.first` to before `plan.end`. What a worker throws or warns of comes out of `next()` at the place of
/// its batch, just as it would without workers. They use the caller's stream on the destination, and pin the batches.
std::unique_ptr<Reader> make_reader(ReaderPlan plan);

}  // namespace fulgur::detail
