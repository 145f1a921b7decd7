#include "data/combined_source.h"

#include <numeric>

#include "base/checksum.h"
#include "base/messages.h"
#include "base/random.h"
#include "data/combined_reader.h"
#include "data/passes.h"

namespace fulgur::detail {
namespace {

/// Several sources as one. What `Source` calls a sample is a whole batch here, and the rest is in its position.
class CombinedSource final : public Source {
 public:
  explicit CombinedSource(Combination combination) : combination_(std::move(combination)) {
    for (const SourcePtr& part : combination_.parts) {
      const StreamTraits* traits = part->stream();
      if (!traits) continue;
      if (!streams_) streams_ = std::make_shared<CombinedPosition>(combination_.parts);
      traits_.shards_itself = traits_.shards_itself || traits->shards_itself;
      traits_.reads_ahead = traits_.reads_ahead && traits->reads_ahead;
    }
    traits_.stream = streams_;
    traits_.slots = combination_.joiner.slots;
  }

  std::optional<std::int64_t> size(const Pass& pass) const override {
    const std::optional<std::vector<std::int64_t>> sizes = sizes_of_parts(pass);
    if (!sizes) return std::nullopt;
    const std::int64_t whole = length_of(*sizes);
    for (std::size_t i = 0; i < sizes->size(); ++i) {
      if (combination_.mode == CombineMode::MaxSize && (*sizes)[i] < whole) combination_.require_optional(i);
    }
    return Combination::deals_batches(pass.shard) ? RoundRobin(pass.shard, 1).count(whole) : whole;
  }

  // Each loader goes on with its next sample, and the epoch's last batch keeps its number.
  std::int64_t batch_after(const Pass& pass, std::int64_t samples) const override {
    const std::optional<std::vector<std::int64_t>> sizes = sizes_of_parts(pass);
    if (!sizes || samples == 0 || pass.position.is_null()) return samples;
    CombinedPosition position(combination_.parts);
    position.load_state_dict(pass.position);
    std::vector<std::int64_t> left = *sizes;
    for (std::size_t i = 0; i < left.size(); ++i) {
      Pass own = Combination::pass_of_part(pass, i);
      own.position = position[i].kept.value_or(State());
      left[i] = position[i].passes > 0 ? 0 : left[i] - combination_.parts[i]->batch_after(own, position[i].samples);
    }
    return std::min(length_of(*sizes) - length_of(left), pass.limit.value_or(unlimited));
  }

  const StreamTraits* stream() const override { return streams_ ? &traits_ : nullptr; }
  bool is_indexed() const override { return !streams_; }

  std::optional<std::uint64_t> own_seed() const override {
    std::optional<std::uint64_t> all;
    for (const SourcePtr& part : combination_.parts) {
      if (const auto seed = part->own_seed()) all = derive_seed(all.value_or(0), *seed);
    }
    return all;
  }

  std::uint32_t glimpse() const override {
    std::uint32_t all = 0;
    for (const SourcePtr& part : combination_.parts) all = crc32_of(std::to_string(part->glimpse()), all);
    return all;
  }

  LoaderLayout layout(const Shard& shard) const override {
    LoaderLayout whole{.batching = std::string(enum_name(combination_.mode))};
    std::vector<std::string> kinds;
    for (const SourcePtr& part : combination_.parts) {
      const LoaderLayout own = part->layout(shard);
      const char* plain = part->stream() ? "a stream" : "indexed data";
      kinds.push_back(own.kind.empty() ? plain : own.kind);
      whole.batching += text(" {}({})", part->samples_per_batch(shard), own.batching);
      whole.checksum = crc32_of(std::to_string(own.checksum), whole.checksum);
    }
    whole.kind = text("a combination of ({})", join(kinds));
    return whole;
  }

  std::unique_ptr<Reader> open(const Pass& pass) const override {
    if (!streams_) return read_combination(combination_, pass, std::make_shared<CombinedPosition>(combination_.parts));
    require(in_use_.expired(),
            "CombinedLoader: its streams can't start a pass in the middle of another. Give training and validation "
            "streams of their own.");
    const std::shared_ptr<CombinedPosition> lent(std::make_shared<bool>(), streams_.get());
    in_use_ = lent;
    return read_combination(combination_, pass, lent);
  }

  const Combination& combination() const { return combination_; }

 private:
  /// Nothing if one is unknown.
  std::optional<std::vector<std::int64_t>> sizes_of_parts(const Pass& pass) const {
    std::vector<std::int64_t> sizes;
    for (std::size_t i = 0; i < combination_.parts.size(); ++i) {
      const std::optional<std::int64_t> size = combination_.parts[i]->size(Combination::pass_of_part(pass, i));
      require(size != 0,
              "CombinedLoader: loader {} has no batches. Give it data; with drop_last, at least batch_size samples.",
              i);
      if (size) sizes.push_back(*size);
    }
    return sizes.size() == combination_.parts.size() ? std::optional(sizes) : std::nullopt;
  }

  std::int64_t length_of(const std::vector<std::int64_t>& sizes) const {
    if (combination_.mode == CombineMode::Sequential) return std::reduce(sizes.begin(), sizes.end());
    return combination_.mode == CombineMode::MinSize ? std::ranges::min(sizes) : std::ranges::max(sizes);
  }

  Combination combination_;
  /// Streams stay where a pass leaves them, and so all passes have one position. Null without streams.
  std::shared_ptr<CombinedPosition> streams_;
  StreamTraits traits_;
  /// Owned by the open reader, if there is one.
  mutable std::weak_ptr<CombinedPosition> in_use_;
};

/// The batches that `whole` makes while it is the turn of its loader at `index`.
SourcePtr turn_of(const Combination& whole, std::size_t index) {
  const auto join = [join = whole.joiner.join, count = whole.parts.size(), index](const std::vector<AnyBatch>& own) {
    std::vector<AnyBatch> parts(count);
    parts[index] = own.front();
    return join(parts);
  };
  return std::make_shared<CombinedSource>(Combination{{whole.parts[index]}, {join, {false}}, CombineMode::MinSize});
}

}  // namespace

std::vector<SourcePtr> split_sequences(const std::vector<SourcePtr>& sources) {
  std::vector<SourcePtr> split;
  for (const SourcePtr& source : sources) {
    const auto* combined = dynamic_cast<const CombinedSource*>(source.get());
    if (combined == nullptr || combined->combination().mode != CombineMode::Sequential) {
      split.push_back(source);
      continue;
    }
    combined->size({});  // It names an empty loader by its number.
    for (std::size_t i = 0; i < combined->combination().parts.size(); ++i)
      split.push_back(turn_of(combined->combination(), i));
  }
  return split;
}

SourcePtr combined_source(std::vector<SourcePtr> parts, Joiner joiner, const CombinedLoaderOptions& options) {
  require(!parts.empty(), "CombinedLoader: there are no loaders. Give it at least one.");
  Combination combination{std::move(parts), std::move(joiner), options.mode};
  const std::size_t count = combination.parts.size();
  require(!combination.joiner.holds_one || options.mode == CombineMode::Sequential || count == 1,
          "CombinedLoader: the mode {} takes a batch from each loader, and the batch type has room for one. Use a "
          "struct or tuple with a member for each, or the mode Sequential.",
          enum_name(options.mode));
  for (std::size_t i = 0; i < count && count > 1 && options.mode == CombineMode::Sequential; ++i)
    combination.require_optional(i);
  return std::make_shared<CombinedSource>(std::move(combination));
}

}  // namespace fulgur::detail
