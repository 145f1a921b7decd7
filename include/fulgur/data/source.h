#pragma once

// What is left of a DataLoader when its batch type is erased. Nothing here is for use outside Fulgur.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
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
  /// Batches from this one on are not needed, and must not be read ahead.
  std::optional<std::int64_t> limit{};
  /// Ignore `shuffle` and the sampler.
  bool in_order = false;
  std::uint64_t seed = 0;
  Shard shard{};
  Destination destination{};
};

struct Fetched {
  AnyBatch batch{};
  /// A stream's state after the batch.
  State position{};
};

/// Gives the batches of a pass, and then empty ones.
class Reader {
 public:
  virtual ~Reader() = default;
  virtual Fetched next() = 0;
};

class Source {
 public:
  virtual ~Source() = default;

  /// Batches in a whole pass, if that is known.
  virtual std::optional<std::int64_t> size(const Pass& pass) const = 0;

  virtual bool shards_itself() const { return false; }

  /// The reader must not outlive the source.
  virtual std::unique_ptr<Reader> open(const Pass& pass) const = 0;
};

using SourcePtr = std::shared_ptr<const Source>;
using Collate = std::function<AnyBatch(std::vector<AnyBatch>)>;

SourcePtr rows_source(AnyBatch rows, DataLoaderOptions options);

/// An empty `collate` stacks the samples' tensors.
SourcePtr dataset_source(std::function<std::int64_t()> size, std::function<AnyBatch(const Draw&)> get, Collate collate,
                         DataLoaderOptions options);
SourcePtr stream_source(std::shared_ptr<Stateful> stream, std::function<void(const Epoch&)> start,
                        std::function<AnyBatch()> next, bool shards_itself, Collate collate, DataLoaderOptions options);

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

template <DatasetLike Data>
SourcePtr sample_source(Data data, Collate collate, DataLoaderOptions options) {
  const std::shared_ptr<const Dataset<typename Pointee<Data>::SampleType>> dataset = share(std::move(data));
  return dataset_source([dataset] { return dataset->size(); },
                        [dataset](const Draw& draw) { return AnyBatch(dataset->get(draw)); }, std::move(collate),
                        std::move(options));
}

template <StreamLike Data>
SourcePtr sample_source(Data data, Collate collate, DataLoaderOptions options) {
  const std::shared_ptr<Stream<typename Pointee<Data>::SampleType>> stream = share(std::move(data));
  const auto next = [stream] {
    auto sample = stream->next();
    return sample ? AnyBatch(std::move(*sample)) : AnyBatch();
  };
  return stream_source(
      stream, [stream](const Epoch& epoch) { stream->start(epoch); }, next, stream->shards_itself(), std::move(collate),
      std::move(options));
}

}  // namespace fulgur::detail
