#pragma once

// What is left of a DataLoader when its batch type is erased. Nothing here is for use outside Fulgur.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <fulgur/data/any_batch.h>
#include <fulgur/data/dataset.h>
#include <fulgur/data/loader_options.h>

namespace fulgur::detail {

/// One rank's part of some data.
struct Shard {
  /// What the ranks take turns in. `PaddedSamples` repeats a few, so that all get equally many.
  enum class By { Nothing, Samples, PaddedSamples, Batches };

  By by = By::Nothing;
  std::int64_t rank = 0;
  std::int64_t ranks = 1;
};

/// What the batches are about to be converted to, so that workers can do their part of it.
struct Destination {
  at::Device device = at::kCPU;
  std::optional<at::ScalarType> floating_type{};
};

/// Which batches to read. It determines them fully, so that any part of any epoch can be read again.
struct Pass {
  std::int64_t epoch = 0;
  /// The batch to begin with, and a stream's state before it if that has to be restored.
  std::int64_t first = 0;
  State position{};
  /// How many samples further on each batch lies than its number says. An epoch that began with another batch size
  /// needs that.
  std::int64_t shift = 0;
  /// Whether to take a stream's state after each batch.
  bool with_positions = false;
  /// Batches from this one on are not needed, and must not be read ahead.
  std::optional<std::int64_t> limit{};
  /// Ignore `shuffle` and the sampler.
  bool in_order = false;
  std::uint64_t seed = 0;
  /// If set, it stands in for the loader's own seed, which differs among the ranks.
  std::optional<std::uint64_t> common_seed{};
  /// Tells the passes of one epoch apart, if there are several. It is 0 for the first.
  std::uint64_t cycle = 0;
  Shard shard{};
  /// A stream that the ranks share ends for all as soon as one of them would get no batch.
  bool ends_together = false;
  Destination destination{};
};

struct Fetched {
  AnyBatch batch{};
  /// A stream's state after the batch, if the pass asks for it.
  State position{};
  /// Which of several loaders it came from, if they take turns.
  std::int64_t loader = 0;
  /// See `Step`.
  std::int64_t padding = 0;
};

/// Gives the batches of a pass, and then empty ones.
class Reader {
 public:
  virtual ~Reader() = default;
  virtual Fetched next() = 0;
  /// A checksum of the order that a sampler has chosen, if one has.
  virtual std::optional<std::uint32_t> order() const { return std::nullopt; }
};

/// Takes a batch of a type that has nothing but a fixed set of tensors apart, and makes an empty one.
struct BatchSlots {
  AnyBatch (*blank)();
  std::vector<at::Tensor*> (*of)(const AnyBatch& batch);
};

template <class Batch>
std::optional<BatchSlots> slots_of_type() {
  if constexpr (std::is_default_constructible_v<Batch>) {
    const auto of = [](const AnyBatch& batch) {
      std::vector<at::Tensor*> slots;
      find_slots(batch.as<Batch>(), slots);
      return slots;
    };
    auto probe = Batch();
    if (std::vector<at::Tensor*> slots; find_slots(probe, slots))
      return BatchSlots{[] { return AnyBatch(Batch()); }, of};
  }
  return std::nullopt;
}

/// What the Trainer needs to know of a stream.
struct StreamTraits {
  std::shared_ptr<Stateful> stream;
  bool shards_itself = false;
  std::optional<BatchSlots> slots{};
  bool reads_ahead = true;
  bool has_workers = false;
};

/// What a checkpoint keeps of a loader, to tell later whether a position in it still means the same. It is empty for
/// one that just takes `batch_size` samples at a time.
struct LoaderLayout {
  /// In words. A position in one kind of loader says nothing about another.
  std::string kind{};
  /// How a combination joins its loaders, and their batch sizes.
  std::string batching{};
  /// Of what batch samplers give for one fixed seed.
  std::uint32_t checksum = 0;
};

class Source {
 public:
  virtual ~Source() = default;

  /// Batches in a whole pass, if that is known.
  virtual std::optional<std::int64_t> size(const Pass& pass) const = 0;

  /// The samples that one batch of each rank takes from the epoch.
  virtual std::int64_t samples_per_batch(const Shard& /*shard*/) const { return 1; }
  /// The number to give the batch that follows so many samples of the epoch.
  virtual std::int64_t batch_after(const Pass& pass, std::int64_t samples) const {
    return samples / samples_per_batch(pass.shard);
  }
  /// Null unless it reads one.
  virtual const StreamTraits* stream() const { return nullptr; }
  /// Whether its passes are independent of each other, so that several may be read at once.
  virtual bool is_indexed() const { return false; }
  virtual LoaderLayout layout(const Shard& /*shard*/) const { return {}; }

  /// The loader's own seed, or one for those of its parts.
  virtual std::optional<std::uint64_t> own_seed() const { return std::nullopt; }
  /// A checksum of a few samples, if they are at hand.
  virtual std::uint32_t glimpse() const { return 0; }

  /// The reader must not outlive the source.
  virtual std::unique_ptr<Reader> open(const Pass& pass) const = 0;
};

using SourcePtr = std::shared_ptr<const Source>;
using Collate = std::function<AnyBatch(std::vector<AnyBatch>)>;

SourcePtr rows_source(AnyBatch rows, DataLoaderOptions options);

/// An empty `collate` stacks the samples' tensors.
SourcePtr dataset_source(std::function<std::int64_t()> size, std::function<AnyBatch(const Draw&)> get, Collate collate,
                         DataLoaderOptions options);
SourcePtr stream_source(StreamTraits traits, std::function<void(const Epoch&)> start, std::function<AnyBatch()> next,
                        Collate collate, DataLoaderOptions options);

/// Throws if the user's `shared_ptr` to some data is null.
void check_not_null(const void* data);

template <class T>
auto share(T data) {
  if constexpr (requires { typename T::element_type; }) {
    check_not_null(data.get());
    return std::shared_ptr<typename T::element_type>(std::move(data));
  } else {
    return std::make_shared<T>(std::move(data));
  }
}

/// `T`, or what the smart pointer `T` points to.
template <class T>
using Pointee = std::remove_const_t<typename decltype(share(std::declval<T>()))::element_type>;

template <class T>
concept DatasetLike = std::derived_from<Pointee<T>, Dataset<typename Pointee<T>::SampleType>>;

template <class T>
concept StreamLike = std::derived_from<Pointee<T>, Stream<typename Pointee<T>::SampleType>>;

template <class Batch, DatasetLike Data>
SourcePtr sample_source(Data data, Collate collate, DataLoaderOptions options) {
  const std::shared_ptr<const Dataset<typename Pointee<Data>::SampleType>> dataset = share(std::move(data));
  return dataset_source([dataset] { return dataset->size(); },
                        [dataset](const Draw& draw) { return AnyBatch(dataset->get(draw)); }, std::move(collate),
                        std::move(options));
}

template <class Batch, StreamLike Data>
SourcePtr sample_source(Data data, Collate collate, DataLoaderOptions options) {
  const std::shared_ptr<Stream<typename Pointee<Data>::SampleType>> stream = share(std::move(data));
  const auto next = [stream] {
    auto sample = stream->next();
    return sample ? AnyBatch(std::move(*sample)) : AnyBatch();
  };
  return stream_source(
      {stream, stream->shards_itself(), slots_of_type<Batch>()}, [stream](const Epoch& epoch) { stream->start(epoch); },
      next, std::move(collate), std::move(options));
}

}  // namespace fulgur::detail
