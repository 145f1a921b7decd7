#pragma once

#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include <fulgur/data/loader_options.h>
#include <fulgur/data/source.h>
#include <fulgur/data/torch_loader.h>
#include <fulgur/device/seed.h>

namespace fulgur {

namespace detail {

/// The loaders for one purpose; nothing if none were given.
using Sources = std::optional<std::vector<SourcePtr>>;

template <class Data>
concept SampleData = DatasetLike<Data> || StreamLike<Data>;

/// What `Data` gives when nothing collates it.
template <class Data>
auto item_of() {
  if constexpr (SampleData<Data>) {
    return std::type_identity<typename Pointee<Data>::SampleType>();
  } else if constexpr (TorchLoaderLike<Data>) {
    return std::type_identity<typename Pointee<Data>::BatchType>();
  } else {
    return std::type_identity<Data>();
  }
}

template <class Data>
using Item = typename decltype(item_of<Data>())::type;

/// The batches of one pass, for a range-based `for`.
template <class Batch>
class Batches {
 public:
  struct Iterator {
    Batch& operator*() const { return batch.template as<Batch>(); }
    void operator++() { batch = reader->next().batch; }
    bool operator==(std::default_sentinel_t) const { return !batch; }

    Reader* reader;
    AnyBatch batch;
  };

  Batches(SourcePtr source, const Pass& pass) : source_(std::move(source)), reader_(source_->open(pass)) {}

  Iterator begin() { return {reader_.get(), reader_->next().batch}; }
  std::default_sentinel_t end() const { return {}; }

 private:
  SourcePtr source_;
  std::unique_ptr<Reader> reader_;
};

}  // namespace detail

/// Turns data into batches. Copies are cheap and share the data.
///
/// A data set, stream or `torch::data` loader is passed by value or by smart pointer.
template <class Batch>
class DataLoader {
 public:
  using BatchType = Batch;

  /// `data` is one of:
  ///  - rows in memory: a `Batch` whose tensors have one row a sample, and whose vectors of strings one string. A
  ///    batch is one gather from each;
  ///  - a `Dataset<Batch>` or a `Stream<Batch>`. A batch stacks the tensors of its samples, and joins their strings.
  template <class Data>
  DataLoader(Data data, DataLoaderOptions options) {
    static_assert(!detail::TorchLoaderLike<Data>, "A torch::data loader has its own options. Pass it alone.");
    static_assert(std::same_as<detail::Item<Data>, Batch>, "The data's samples are not of this loader's batch type.");
    if constexpr (detail::SampleData<Data>) {
      source_ = detail::sample_source<Batch>(std::move(data), {}, std::move(options));
    } else {
      source_ = detail::rows_source(AnyBatch(std::move(data)), std::move(options));
    }
  }

  /// A data set or stream whose samples `collate` joins: `Batch collate(std::vector<Sample>)`. Workers call it too.
  template <detail::SampleData Data, class Collate>
  DataLoader(Data data, DataLoaderOptions options, Collate collate) {
    using Sample = detail::Item<Data>;
    const auto erased = [collate = std::move(collate)](const std::vector<AnyBatch>& drawn) {
      std::vector<Sample> samples;
      samples.reserve(drawn.size());
      for (const AnyBatch& sample : drawn) samples.push_back(std::move(sample.as<Sample>()));
      return AnyBatch(Batch(collate(std::move(samples))));
    };
    source_ = detail::sample_source<Batch>(std::move(data), erased, std::move(options));
  }

  /// What `torch::data::make_data_loader` returned. It doesn't tell its length, so it counts as a stream.
  template <detail::TorchLoaderLike Loader>
  explicit DataLoader(Loader loader)
      : DataLoader(detail::TorchLoaderStream(detail::share(std::move(loader))), {.batch_size = std::nullopt}) {}

  /// Batches in an epoch of one process; unknown for a stream, and for a batch sampler without a `count`.
  std::optional<std::int64_t> size() const { return source_->size({}); }

  /// The batches that `fit` would train on in that epoch: `for (const Batch& batch : loader.epoch(0))`.
  detail::Batches<Batch> epoch(std::int64_t index) const { return {source_, {.epoch = index, .seed = global_seed()}}; }

 private:
  template <class>
  friend class DataLoaders;
  template <class>
  friend class CombinedLoader;

  explicit DataLoader(std::in_place_t /*tag*/, detail::SourcePtr source) : source_(std::move(source)) {}

  detail::SourcePtr source_;
};

template <class Data>
DataLoader(Data, DataLoaderOptions) -> DataLoader<detail::Item<Data>>;

template <class Data, class Collate>
DataLoader(Data, DataLoaderOptions, Collate)
    -> DataLoader<std::invoke_result_t<Collate, std::vector<detail::Item<Data>>>>;

template <detail::TorchLoaderLike Loader>
DataLoader(Loader) -> DataLoader<detail::Item<Loader>>;

/// A parameter that takes one loader, or several as `{first, second}` or in a vector.
template <class Batch>
class DataLoaders {
 public:
  DataLoaders() = default;

  template <class... Batches>
  DataLoaders(const DataLoader<Batches>&... loaders) : sources_(std::vector{loaders.source_...}) {
    static_assert((std::same_as<Batches, Batch> && ...), "The loader's batch type is not the module's.");
  }

  /// One loader, made in place.
  template <class Data>
  DataLoaders(Data data, DataLoaderOptions options)
      : DataLoaders(DataLoader<Batch>(std::move(data), std::move(options))) {}

  template <detail::SampleData Data, class Collate>
  DataLoaders(Data data, DataLoaderOptions options, Collate collate)
      : DataLoaders(DataLoader<Batch>(std::move(data), std::move(options), std::move(collate))) {}

  DataLoaders(const std::vector<DataLoader<Batch>>& loaders) : sources_(std::in_place) {
    for (const auto& loader : loaders) sources_->push_back(loader.source_);
  }

 private:
  friend class Trainer;
  template <class>
  friend class DataModule;

  detail::Sources sources_;
};

}  // namespace fulgur
