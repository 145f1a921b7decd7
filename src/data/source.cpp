#include <fulgur/data/source.h>

#include <algorithm>
#include <limits>
#include <numeric>
#include <span>

#include <ATen/CPUGeneratorImpl.h>

#include "base/messages.h"
#include "base/random.h"
#include "data/reader.h"
#include "data/rows.h"

namespace fulgur {

at::Generator Draw::generator() const { return at::detail::createCPUGenerator(seed); }

namespace detail {
namespace {

constexpr std::int64_t unlimited = std::numeric_limits<std::int64_t>::max();

DataLoaderOptions checked(DataLoaderOptions options) {
  require_at_least("DataLoader", "batch_size", options.batch_size.value_or(1), 1);
  require_at_least("DataLoader", "num_workers", options.num_workers, 0);
  require_at_least("DataLoader", "prefetch_factor", options.prefetch_factor, 1);
  require(!options.shuffle || !options.sampler, "DataLoader: shuffle and sampler both choose the order. Set only one.");
  require(options.read_ahead || options.num_workers == 0,
          "DataLoader: workers make batches ahead, and read_ahead is off. Leave num_workers at 0.");
  return options;
}

Collate or_default(Collate collate, const DataLoaderOptions& options) {
  if (collate) return collate;
  if (options.batch_size) return stack_rows;
  return [](const std::vector<AnyBatch>& samples) { return samples.front(); };
}

Epoch epoch_of(const Pass& pass, const DataLoaderOptions& options) {
  return {.index = pass.epoch,
          .rank = pass.shard.rank,
          .seed = derive_seed(options.seed.value_or(pass.seed), pass.epoch),
          .world_size = pass.shard.ranks};
}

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

/// Rows or a data set: an epoch is a list of indices, and a batch is some places in that list.
class IndexedSource final : public Source {
 public:
  using Numbers = std::span<const std::int64_t>;
  using Fetch = std::function<AnyBatch(Numbers indices, Numbers places, const Epoch&)>;

  IndexedSource(std::function<std::int64_t()> samples, Fetch fetch, DataLoaderOptions options)
      : samples_(std::move(samples)),
        fetch_(std::move(fetch)),
        options_(checked(std::move(options))),
        batch_size_(options_.batch_size.value_or(1)) {}

  std::optional<std::int64_t> size(const Pass& pass) const override { return batches_left(pass, 0); }

  std::int64_t samples_per_batch(const Shard& shard) const override {
    return batch_size_ * RoundRobin(shard, batch_size_).ranks;
  }

  // The epoch's last batch keeps its number.
  std::int64_t batch_after(const Pass& pass, std::int64_t samples) const override {
    return batches_left(pass, 0) - batches_left(pass, samples);
  }

  std::unique_ptr<Reader> open(const Pass& pass) const override {
    const Epoch epoch = epoch_of(pass, options_);
    std::vector<std::int64_t> order = order_of(epoch, pass.in_order);
    const RoundRobin shares(pass.shard, batch_size_);
    const std::int64_t draws =
        shares.count(std::max<std::int64_t>(within_limit(pass, std::ssize(order)) - pass.shift, 0));
    const std::int64_t end = std::min(batches(draws), pass.limit.value_or(unlimited));
    auto make = [this, epoch, shares, draws, shift = pass.shift, order = std::move(order)](std::int64_t number) {
      const std::int64_t first = number * batch_size_;
      std::vector<std::int64_t> places(std::min(batch_size_, draws - first));
      std::vector<std::int64_t> indices(places.size());
      for (std::int64_t i = 0; i < std::ssize(places); ++i) {
        places[i] = shares.place(first + i) + shift;
        indices[i] = order[places[i] % std::ssize(order)];
      }
      return Fetched{.batch = fetch_(indices, places, epoch)};
    };
    return make_reader(
        {std::move(make), pass.first, end, options_.num_workers, options_.prefetch_factor, pass.destination});
  }

 private:
  std::int64_t batches(std::int64_t draws) const {
    return draws / batch_size_ + (options_.drop_last || draws % batch_size_ == 0 ? 0 : 1);
  }

  std::int64_t batches_left(const Pass& pass, std::int64_t done) const {
    const std::int64_t draws = options_.sampler && !pass.in_order ? options_.sampler->count(samples_()) : samples_();
    return batches(
        RoundRobin(pass.shard, batch_size_).count(std::max<std::int64_t>(within_limit(pass, draws) - done, 0)));
  }

  /// How many of an epoch's `places` its limit leaves.
  std::int64_t within_limit(const Pass& pass, std::int64_t places) const {
    const bool is_cut = pass.limit && *pass.limit < batches(RoundRobin(pass.shard, batch_size_).count(places));
    return is_cut ? std::min(places, *pass.limit * samples_per_batch(pass.shard)) : places;
  }

  std::vector<std::int64_t> order_of(const Epoch& epoch, bool in_order) const {
    const std::int64_t samples = samples_();
    if (options_.shuffle && !in_order) return permutation(samples, epoch.seed);
    if (options_.sampler && !in_order) return sampled(samples, epoch);
    std::vector<std::int64_t> order(samples);
    std::iota(order.begin(), order.end(), 0);
    return order;
  }

  std::vector<std::int64_t> sampled(std::int64_t samples, const Epoch& epoch) const {
    std::vector<std::int64_t> order = options_.sampler->indices(samples, epoch);
    const std::int64_t promised = options_.sampler->count(samples);
    require(std::ssize(order) == promised,
            "DataLoader: the sampler's count() is {}, but its indices() gave {}. Make them agree.", promised,
            order.size());
    for (const std::int64_t index : order) {
      require(index >= 0 && index < samples, "DataLoader: the sampler gave index {}. Keep it within 0 to {}.", index,
              samples - 1);
    }
    return order;
  }

  std::function<std::int64_t()> samples_;
  Fetch fetch_;
  DataLoaderOptions options_;
  std::int64_t batch_size_;
};

class StreamSource final : public Source {
 public:
  StreamSource(StreamTraits traits, std::function<void(const Epoch&)> start, std::function<AnyBatch()> next,
               Collate collate, DataLoaderOptions options)
      : traits_(std::move(traits)),
        start_(std::move(start)),
        next_(std::move(next)),
        options_(checked(std::move(options))),
        collate_(or_default(std::move(collate), options_)) {
    require(!options_.shuffle && !options_.sampler,
            "DataLoader: a stream has no indices for shuffle or a sampler. Shuffle in the stream, from the seed that "
            "start() receives, or use a Dataset.");
    traits_.reads_ahead = options_.read_ahead;
    traits_.has_workers = options_.num_workers > 0;
  }

  std::optional<std::int64_t> size(const Pass& /*pass*/) const override { return std::nullopt; }
  const StreamTraits* stream() const override { return &traits_; }

  std::int64_t samples_per_batch(const Shard& shard) const override {
    return options_.batch_size.value_or(1) * shares_of(shard).ranks;
  }

  std::unique_ptr<Reader> open(const Pass& pass) const override {
    require(ended_.expired(),
            "DataLoader: a stream can't start a pass in the middle of another. Give training and validation a stream "
            "each.");
    const auto ended = std::make_shared<bool>(false);
    ended_ = ended;
    seek(pass, *ended);
    const auto make = [this, shares = shares_of(pass.shard), ended, with_position = pass.with_positions](std::int64_t) {
      return Fetched{read_batch(shares, *ended), with_position ? traits_.stream->state_dict() : State()};
    };
    return make_reader({make, pass.first, pass.limit.value_or(unlimited),
                        std::min<std::int64_t>(options_.num_workers, 1), options_.prefetch_factor, pass.destination});
  }

 private:
  RoundRobin shares_of(const Shard& shard) const {
    return {traits_.shards_itself ? Shard() : shard, options_.batch_size.value_or(1)};
  }

  void seek(const Pass& pass, bool& ended) const {
    const bool has_position = !pass.position.is_null();
    const std::int64_t done = pass.first * samples_per_batch(pass.shard) + pass.shift;
    if (has_position && done == 0) traits_.stream->load_state_dict(pass.position);
    start_(epoch_of(pass, options_));
    if (has_position && done > 0) traits_.stream->load_state_dict(pass.position);
    for (std::int64_t skipped = 0; !has_position && !ended && skipped < done; ++skipped) ended = !next_();
  }

  // It reads a batch for every rank, so that the stream stands at the same place on all.
  AnyBatch read_batch(const RoundRobin& shares, bool& ended) const {
    const std::int64_t wanted = options_.batch_size.value_or(1);
    std::vector<AnyBatch> samples;
    for (std::int64_t place = 0; !ended && place < wanted * shares.ranks; ++place) {
      AnyBatch sample = next_();
      ended = !sample;
      if (sample && place == shares.place(std::ssize(samples))) samples.push_back(std::move(sample));
    }
    return samples.empty() || (std::ssize(samples) < wanted && options_.drop_last) ? AnyBatch()
                                                                                   : collate_(std::move(samples));
  }

  StreamTraits traits_;
  std::function<void(const Epoch&)> start_;
  std::function<AnyBatch()> next_;
  DataLoaderOptions options_;
  Collate collate_;
  /// Owned by the open reader, if there is one.
  mutable std::weak_ptr<bool> ended_;
};

}  // namespace

SourcePtr rows_source(AnyBatch rows, DataLoaderOptions options) {
  require(options.batch_size.has_value(), "DataLoader: rows in memory are not batches yet. Set batch_size.");
  const std::int64_t count = count_rows(rows, "DataLoader");
  auto fetch = [rows = std::move(rows)](IndexedSource::Numbers indices, IndexedSource::Numbers, const Epoch&) {
    return gather_rows(rows, indices);
  };
  return std::make_shared<IndexedSource>([count] { return count; }, std::move(fetch), std::move(options));
}

SourcePtr dataset_source(std::function<std::int64_t()> size, std::function<AnyBatch(const Draw&)> get, Collate collate,
                         DataLoaderOptions options) {
  auto fetch = [get = std::move(get), collate = or_default(std::move(collate), options)](
                   IndexedSource::Numbers indices, IndexedSource::Numbers places, const Epoch& epoch) {
    std::vector<AnyBatch> samples;
    samples.reserve(indices.size());
    // Seeding by place rather than index gives a sample that a sampler draws twice two different augmentations.
    for (std::size_t i = 0; i < indices.size(); ++i) {
      samples.push_back(get({.epoch = epoch.index, .index = indices[i], .seed = derive_seed(epoch.seed, places[i])}));
    }
    return collate(std::move(samples));
  };
  return std::make_shared<IndexedSource>(std::move(size), std::move(fetch), std::move(options));
}

SourcePtr stream_source(StreamTraits traits, std::function<void(const Epoch&)> start, std::function<AnyBatch()> next,
                        Collate collate, DataLoaderOptions options) {
  return std::make_shared<StreamSource>(std::move(traits), std::move(start), std::move(next), std::move(collate),
                                        std::move(options));
}

void check_not_null(const void* data) {
  require(data != nullptr, "DataLoader: the pointer to the data is null. Create the data before the loader.");
}

}  // namespace detail
}  // namespace fulgur
