#pragma once

#include <cstdint>
#include <optional>

#include <ATen/core/Generator.h>

#include <fulgur/state/state.h>

namespace fulgur {

/// One pass over some data.
struct Epoch {
  std::int64_t index = 0;
  /// Who is reading, and how many are.
  std::int64_t rank = 0;
  /// Depends on the run's seed, the loader and `index` alone, and so is the same on all ranks.
  std::uint64_t seed = 0;
  std::int64_t world_size = 1;
};

/// A request for one sample.
struct Draw {
  std::int64_t epoch = 0;
  std::int64_t index = 0;
  /// Differs for each draw, and doesn't depend on the batch size or the number of workers.
  std::uint64_t seed = 0;

  /// A new generator made from `seed`, for augmentation: `torch::rand({3}, draw.generator())`. Call it once a draw.
  at::Generator generator() const;
};

/// Samples that can be made in any order.
template <class Sample>
class Dataset {
 public:
  using SampleType = Sample;

  virtual ~Dataset() = default;

  virtual std::int64_t size() const = 0;

  /// The sample at `draw.index`. With workers, several threads call this at once; take random numbers from `draw`,
  /// because the order in which threads reach LibTorch's global generator differs from run to run.
  virtual Sample get(const Draw& draw) const = 0;
};

/// Samples that come one after another, in a number that isn't known and may be endless.
///
/// For a run to resume exactly, override `state_dict` and `load_state_dict`. The first must return copies. The second
/// is called after `start` within an epoch, and before it between epochs.
template <class Sample>
class Stream : public Stateful {
 public:
  using SampleType = Sample;

  /// Called before each pass. A stream that ends goes back to its beginning here.
  virtual void start(const Epoch& /*epoch*/) {}

  /// The next sample, or nothing at the end of the pass. Unless the loader's `read_ahead` is off, a sample must own its
  /// memory.
  virtual std::optional<Sample> next() = 0;

  /// Return true if each rank gives only its own part, which `start` can tell from its `Epoch`. Otherwise all ranks
  /// read the whole stream, and take turns in keeping a sample.
  virtual bool shards_itself() const { return false; }
};

}  // namespace fulgur
