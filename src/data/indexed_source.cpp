#include <algorithm>
#include <numeric>
#include <span>

#include "base/checksum.h"
#include "base/messages.h"
#include "base/random.h"
#include "data/passes.h"
#include "data/rows.h"

namespace fulgur::detail {
namespace {

std::string_view chars_of(const std::vector<std::int64_t>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(std::int64_t)};
}

/// The samples of an epoch. The ranks take turns in its units, which are samples, or the batches of a batch sampler.
struct EpochOrder {
  std::int64_t units() const { return ends.empty() ? std::ssize(indices) : std::ssize(ends); }
  std::uint32_t checksum() const { return crc32_of(chars_of(ends), crc32_of(chars_of(indices))); }

  /// Adds the places of a unit's samples. Past the end, the units begin again.
  void add_places(std::int64_t unit, std::vector<std::int64_t>& places) const {
    if (ends.empty()) return places.push_back(unit);
    const std::int64_t nth = unit % units();
    for (std::int64_t place = nth == 0 ? 0 : ends[nth - 1]; place < ends[nth]; ++place)
      places.push_back(place + unit / units() * std::ssize(indices));
  }

  std::vector<std::int64_t> indices;
  /// Where each batch of a batch sampler ends.
  std::vector<std::int64_t> ends{};
};

void check_indices(const std::vector<std::int64_t>& indices, std::int64_t samples) {
  for (const std::int64_t index : indices) {
    require(index >= 0 && index < samples, "DataLoader: the sampler gave index {}. Keep it within 0 to {}.", index,
            samples - 1);
  }
}

EpochOrder order_from(const Sampler& sampler, std::int64_t samples, const Epoch& epoch) {
  EpochOrder order{sampler.indices(samples, epoch)};
  const std::int64_t promised = sampler.count(samples);
  require(order.units() == promised,
          "DataLoader: the sampler's count() is {}, but its indices() gave {}. Make them agree.", promised,
          order.units());
  check_indices(order.indices, samples);
  return order;
}

EpochOrder order_from(const BatchSampler& sampler, std::int64_t samples, const Epoch& epoch) {
  EpochOrder order;
  for (const std::vector<std::int64_t>& batch : sampler.batches(samples, epoch)) {
    require(!batch.empty(), "DataLoader: batch {} of the batch sampler is empty. Leave it out.", order.units());
    order.indices.insert(order.indices.end(), batch.begin(), batch.end());
    order.ends.push_back(std::ssize(order.indices));
  }
  const std::int64_t promised = sampler.count(samples).value_or(order.units());
  require(order.units() == promised,
          "DataLoader: the batch sampler's count() is {}, but its batches() gave {} in epoch {}. If their number "
          "varies, don't override count().",
          promised, order.units(), epoch.index);
  check_indices(order.indices, samples);
  return order;
}

/// Rows or a data set: an epoch is a list of indices, and a batch is some places in that list. With a batch sampler,
/// what `Source` calls a sample is a whole batch.
class IndexedSource final : public Source {
 public:
  using Numbers = std::span<const std::int64_t>;
  using Fetch = std::function<AnyBatch(Numbers indices, Numbers places, const Epoch&)>;

  IndexedSource(std::function<std::int64_t()> samples, Fetch fetch, DataLoaderOptions options,
                const Rows* rows = nullptr)
      : rows_(rows),
        samples_(std::move(samples)),
        fetch_(std::move(fetch)),
        options_(checked_options(std::move(options))),
        batch_size_(options_.batch_size.value_or(1)) {}

  std::optional<std::int64_t> size(const Pass& pass) const override {
    const std::optional<std::int64_t> units = count_units(pass);
    return units ? std::optional(batches_left(pass, *units, 0)) : std::nullopt;
  }

  std::int64_t samples_per_batch(const Shard& shard) const override {
    return batch_size_ * RoundRobin(shard, batch_size_).ranks;
  }

  // The epoch's last batch keeps its number.
  std::int64_t batch_after(const Pass& pass, std::int64_t samples) const override {
    const std::optional<std::int64_t> units = count_units(pass);
    if (!units) return Source::batch_after(pass, samples);
    return batches_left(pass, *units, 0) - batches_left(pass, *units, samples);
  }

  bool is_indexed() const override { return true; }
  std::optional<std::uint64_t> own_seed() const override { return options_.seed; }
  std::uint32_t glimpse() const override { return rows_ ? rows_->glimpse() : 0; }

  LoaderLayout layout(const Shard& /*shard*/) const override {
    if (!options_.batch_sampler) return {};
    return {.kind = "a loader with a batch sampler",
            .checksum = order_from(*options_.batch_sampler, samples_(), {}).checksum()};
  }

  std::unique_ptr<Reader> open(const Pass& pass) const override {
    const Epoch epoch = epoch_of(pass, options_);
    const RoundRobin shares(pass.shard, batch_size_);
    const bool has_sampler = options_.sampler || options_.batch_sampler;
    EpochOrder order;
    const auto choose = [&] { order = order_of(epoch, pass.in_order); };
    has_sampler ? in_common_order(pass, epoch, choose) : choose();
    const auto checksum = has_sampler && shares.ranks > 1 ? std::optional(order.checksum()) : std::nullopt;
    const std::int64_t draws = shares.count(std::max<std::int64_t>(within_limit(pass, order.units()) - pass.shift, 0));
    const std::int64_t end = std::min(batches(draws), pass.limit.value_or(unlimited));
    auto make = [this, epoch, shares, draws, shift = pass.shift, order = std::move(order)](std::int64_t number) {
      const std::int64_t first = number * batch_size_;
      const std::int64_t count = std::min(batch_size_, draws - first);
      std::vector<std::int64_t> places;
      places.reserve(count);
      for (std::int64_t i = 0; i < count; ++i) order.add_places(shares.place(first + i) + shift, places);
      std::vector<std::int64_t> indices(places.size());
      for (std::size_t i = 0; i < places.size(); ++i) indices[i] = order.indices[places[i] % std::ssize(order.indices)];
      const auto is_repeat = [&](std::int64_t place) { return place >= std::ssize(order.indices); };
      return Fetched{.batch = fetch_(indices, places, epoch), .padding = std::ranges::count_if(places, is_repeat)};
    };
    return make_reader(
        {std::move(make), pass.first, end, options_.num_workers, options_.prefetch_factor, pass.destination, checksum});
  }

 private:
  std::optional<std::int64_t> count_units(const Pass& pass) const {
    if (options_.batch_sampler) return options_.batch_sampler->count(samples_());
    return options_.sampler && !pass.in_order ? options_.sampler->count(samples_()) : samples_();
  }

  std::int64_t batches(std::int64_t draws) const {
    return draws / batch_size_ + (options_.drop_last || draws % batch_size_ == 0 ? 0 : 1);
  }

  std::int64_t batches_left(const Pass& pass, std::int64_t units, std::int64_t done) const {
    return batches(
        RoundRobin(pass.shard, batch_size_).count(std::max<std::int64_t>(within_limit(pass, units) - done, 0)));
  }

  /// How many of an epoch's `places` its limit leaves.
  std::int64_t within_limit(const Pass& pass, std::int64_t places) const {
    const bool is_cut = pass.limit && *pass.limit < batches(RoundRobin(pass.shard, batch_size_).count(places));
    return is_cut ? std::min(places, *pass.limit * samples_per_batch(pass.shard)) : places;
  }

  EpochOrder order_of(const Epoch& epoch, bool in_order) const {
    const std::int64_t samples = samples_();
    // Nothing else can make a batch sampler's batches, so the fixed order is that of a fixed epoch.
    if (options_.batch_sampler) {
      return order_from(*options_.batch_sampler, samples,
                        in_order ? Epoch{.rank = epoch.rank, .world_size = epoch.world_size} : epoch);
    }
    if (options_.shuffle && !in_order) return {permutation(samples, epoch.seed)};
    if (options_.sampler && !in_order) return order_from(*options_.sampler, samples, epoch);
    std::vector<std::int64_t> indices(samples);
    std::iota(indices.begin(), indices.end(), 0);
    return {std::move(indices)};
  }

  /// Null for a data set.
  const Rows* rows_;
  std::function<std::int64_t()> samples_;
  Fetch fetch_;
  DataLoaderOptions options_;
  std::int64_t batch_size_;
};

}  // namespace

SourcePtr rows_source(AnyBatch rows, DataLoaderOptions options) {
  require(options.batch_size.has_value(), "DataLoader: rows in memory are not batches yet. Set batch_size.");
  const auto whole = std::make_shared<const Rows>(std::move(rows), "DataLoader");
  auto fetch = [whole](IndexedSource::Numbers indices, IndexedSource::Numbers, const Epoch&) {
    return whole->gather(indices);
  };
  return std::make_shared<IndexedSource>([whole] { return whole->size(); }, std::move(fetch), std::move(options),
                                         whole.get());
}

SourcePtr dataset_source(std::function<std::int64_t()> size, std::function<AnyBatch(const Draw&)> get, Collate collate,
                         DataLoaderOptions options) {
  auto fetch = [get = std::move(get), collate = collate_or_default(std::move(collate), options)](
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

}  // namespace fulgur::detail
