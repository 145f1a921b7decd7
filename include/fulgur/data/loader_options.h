#pragma once

#include <cstdint>
#include <optional>

#include <fulgur/base/shared.h>
#include <fulgur/data/sampler.h>

namespace fulgur {

struct DataLoaderOptions {
  /// Makes whole batches of indices, instead of `batch_size`, `drop_last`, `sampler` and `shuffle`: a
  /// `TokenBudgetSampler`, or your own `BatchSampler`.
  Shared<BatchSampler> batch_sampler{};
  /// Samples in a batch. `std::nullopt` says that what a data set or stream gives is a batch already.
  std::optional<std::int64_t> batch_size = 1;
  /// Leave out a last batch that is short.
  bool drop_last = false;
  /// Threads that make batches ahead of the training step. A stream uses one at most.
  std::int64_t num_workers = 0;
  /// Batches that each worker may be ahead.
  std::int64_t prefetch_factor = 2;
  /// Take each batch of a training stream before the one before it is trained on, to know which is the last. Turn it
  /// off if the stream needs the latest weights, as in on-policy learning.
  bool read_ahead = true;
  /// Chooses the samples and their order, instead of `shuffle`: a `WeightedRandomSampler`, or your own `Sampler`.
  Shared<Sampler> sampler{};
  /// What shuffling, the sampler and each `Draw` derive from. Unset, it is the run's `global_seed()`.
  std::optional<std::uint64_t> seed{};
  /// A new order in each epoch.
  bool shuffle = false;
};

}  // namespace fulgur
