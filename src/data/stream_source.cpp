#include "base/messages.h"
#include "data/passes.h"

namespace fulgur::detail {
namespace {

class StreamSource final : public Source {
 public:
  StreamSource(StreamTraits traits, std::function<void(const Epoch&)> start, std::function<AnyBatch()> next,
               Collate collate, DataLoaderOptions options)
      : traits_(std::move(traits)),
        start_(std::move(start)),
        next_(std::move(next)),
        options_(checked_options(std::move(options))),
        collate_(collate_or_default(std::move(collate), options_)) {
    require(!options_.shuffle && !options_.sampler && !options_.batch_sampler,
            "DataLoader: a stream has no indices for shuffle or a sampler. Shuffle in the stream, from the seed that "
            "start() receives, or use a Dataset.");
    traits_.reads_ahead = options_.read_ahead;
    traits_.has_workers = options_.num_workers > 0;
  }

  std::optional<std::int64_t> size(const Pass& /*pass*/) const override { return std::nullopt; }
  const StreamTraits* stream() const override { return &traits_; }

  std::optional<std::uint64_t> own_seed() const override {
    return traits_.shards_itself ? std::nullopt : options_.seed;
  }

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
    const auto make = [this, shares = shares_of(pass.shard), ended, together = pass.ends_together,
                       with_position = pass.with_positions](std::int64_t) {
      return Fetched{read_batch(shares, together, *ended), with_position ? traits_.stream->state_dict() : State()};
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
    const Epoch epoch = epoch_of(pass, options_);
    traits_.shards_itself ? start_(epoch) : in_common_order(pass, epoch, [&] { start_(epoch); });
    if (has_position && done > 0) traits_.stream->load_state_dict(pass.position);
    for (std::int64_t skipped = 0; !has_position && !ended && skipped < done; ++skipped) ended = !next_();
  }

  // It reads a batch for every rank, so that the stream stands at the same place on all.
  AnyBatch read_batch(const RoundRobin& shares, bool ends_together, bool& ended) const {
    const std::int64_t wanted = options_.batch_size.value_or(1);
    std::vector<AnyBatch> samples;
    std::int64_t places = 0;
    while (!ended && places < wanted * shares.ranks) {
      AnyBatch sample = next_();
      ended = !sample;
      if (sample && places++ == shares.place(std::ssize(samples))) samples.push_back(std::move(sample));
    }
    const std::int64_t fewest = ends_together ? places / shares.ranks : std::ssize(samples);
    return fewest < (options_.drop_last ? wanted : 1) ? AnyBatch() : collate_(std::move(samples));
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

SourcePtr stream_source(StreamTraits traits, std::function<void(const Epoch&)> start, std::function<AnyBatch()> next,
                        Collate collate, DataLoaderOptions options) {
  return std::make_shared<StreamSource>(std::move(traits), std::move(start), std::move(next), std::move(collate),
                                        std::move(options));
}

}  // namespace fulgur::detail
