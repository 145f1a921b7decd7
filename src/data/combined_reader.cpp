#include "data/combined_reader.h"

#include "base/messages.h"
#include "base/random.h"
#include "data/passes.h"

namespace fulgur::detail {
namespace {

/// Reads one loader of a combination, in as many passes as it is asked for.
class PartReader {
 public:
  /// `steps` is the count of combined batches so far.
  PartReader(const Source& source, std::size_t index, const Pass& whole, const std::int64_t& steps,
             CombinedPosition::Place& place)
      : source_(source),
        index_(index),
        whole_(whole),
        steps_(steps),
        place_(place),
        size_(source.size(pass())),
        samples_per_batch_(source.samples_per_batch(pass().shard)),
        next_(source.batch_after(pass(), place.samples)) {
    if (place.samples > 0 && next_ == size_) finish_pass();
  }

  bool has_ended_once() const { return place_.passes > 0; }

  /// Moves on by a batch, which goes into `batch` unless that is null. Returns false at the end of a pass instead, if
  /// that was not known to come. A batch that nobody wants is made only if nothing else can show the end.
  bool take(AnyBatch* batch) {
    if (batch != nullptr || !size_) {
      if (!reader_) open();
      Fetched fetched = reader_->next();
      if (place_.kept) place_.kept = std::move(fetched.position);
      if (!fetched.batch) {
        finish_pass();
        return false;
      }
      if (batch) *batch = std::move(fetched.batch);
    }
    place_.samples += samples_per_batch_;
    if (++next_ == size_) finish_pass();
    return true;
  }

  void take_or_start_over(AnyBatch* batch) {
    const bool is_within_pass = place_.samples > 0;
    require(take(batch) || (is_within_pass && take(batch)),
            "CombinedLoader: loader {} has no batch when it starts over. A stream goes back to its beginning in "
            "start().",
            index_);
  }

 private:
  Pass pass() const {
    Pass pass = Combination::pass_of_part(whole_, index_, place_.passes);
    pass.position = place_.kept.value_or(State());
    return pass;
  }

  void open() {
    Pass own = pass();
    own.first = next_;
    own.shift = place_.samples - next_ * samples_per_batch_;
    if (const std::int64_t ranks = whole_.shard.ranks; size_ && Combination::deals_batches(whole_.shard)) {
      own.shard = {Shard::By::Batches, next_ % ranks, ranks};
      own.first = next_ / ranks;
    } else if (source_.stream() && whole_.limit && !Combination::deals_batches(whole_.shard)) {
      own.limit = next_ + std::min(*whole_.limit - steps_, unlimited - next_);
    }
    own.with_positions = source_.stream() == nullptr || source_.stream()->has_workers;
    reader_ = source_.open(own);
    if (!own.with_positions) place_.kept.reset();
    if (own.with_positions) place_.kept = std::move(own.position);
  }

  void finish_pass() {
    reader_.reset();
    place_ = {.passes = place_.passes + 1};
    next_ = 0;
  }

  const Source& source_;
  std::size_t index_;
  const Pass& whole_;
  const std::int64_t& steps_;
  CombinedPosition::Place& place_;
  std::optional<std::int64_t> size_;
  std::int64_t samples_per_batch_;
  std::int64_t next_;
  std::unique_ptr<Reader> reader_;
};

class CombinedReader final : public Reader {
 public:
  CombinedReader(const Combination& combination, Pass pass, std::shared_ptr<CombinedPosition> position)
      : combination_(combination), pass_(std::move(pass)), position_(std::move(position)), given_(pass_.first) {
    const std::int64_t done = pass_.first + pass_.shift;
    if (!pass_.position.is_null()) position_->load_state_dict(pass_.position);
    if (pass_.position.is_null() || done == 0) position_->start_epoch();
    parts_.reserve(combination.parts.size());
    for (std::size_t i = 0; i < combination.parts.size(); ++i)
      parts_.emplace_back(*combination.parts[i], i, pass_, steps_, (*position_)[i]);
    if (Combination::deals_batches(pass_.shard)) {
      others_ = pass_.shard.ranks - 1;
      to_skip_ = done * pass_.shard.ranks + pass_.shard.rank;
    } else if (pass_.position.is_null()) {
      to_skip_ = done;
    }
    steps_ = pass_.first - to_skip_;
  }

  Fetched next() override {
    if (is_over_ || given_++ >= pass_.limit.value_or(unlimited)) return {};
    for (; to_skip_ > 0 && !is_over_; --to_skip_, ++steps_) is_over_ = !step({});
    to_skip_ = others_;
    std::vector<AnyBatch> batches(parts_.size());
    is_over_ = is_over_ || !step(batches);
    ++steps_;
    Fetched fetched{.position = pass_.with_positions ? position_->state_dict() : State()};
    if (is_over_) return fetched;
    for (std::size_t i = 0; i < batches.size(); ++i) {
      if (!batches[i]) combination_.require_optional(i);
      if (batches[i] && combination_.mode == CombineMode::Sequential) fetched.loader = static_cast<std::int64_t>(i);
    }
    fetched.batch = combination_.joiner.join(batches);
    return fetched;
  }

 private:
  /// Moves on by one combined batch, whose parts go into `batches` unless that is empty. Returns false at the end.
  bool step(std::span<AnyBatch> batches) {
    const CombineMode mode = combination_.mode;
    const auto slot = [&](std::size_t index) { return batches.empty() ? nullptr : &batches[index]; };
    if (mode == CombineMode::MinSize && std::ranges::any_of(parts_, &PartReader::has_ended_once)) return false;
    std::vector<std::size_t> ended;
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      const bool gives = !parts_[i].has_ended_once() && parts_[i].take(slot(i));
      if (mode == (gives ? CombineMode::Sequential : CombineMode::MinSize)) return gives;
      if (!gives) ended.push_back(i);
    }
    if (ended.size() == parts_.size()) return false;
    // Only now is it certain that the epoch goes on, so no loader starts over in vain.
    if (mode == CombineMode::MaxSizeCycle) {
      for (const std::size_t i : ended) parts_[i].take_or_start_over(slot(i));
    }
    return true;
  }

  const Combination& combination_;
  Pass pass_;
  std::shared_ptr<CombinedPosition> position_;
  std::vector<PartReader> parts_;
  std::int64_t given_;
  std::int64_t steps_ = 0;
  /// The batches of other ranks between two of this one's, and all that come before its next.
  std::int64_t others_ = 0;
  std::int64_t to_skip_ = 0;
  bool is_over_ = false;
};

}  // namespace

// Epochs take the small keys of a seed, and so loaders count down.
Pass Combination::pass_of_part(const Pass& whole, std::size_t index, std::int64_t passes) {
  return {.epoch = whole.epoch,
          .in_order = whole.in_order,
          .seed = derive_seed(derive_seed(whole.seed, ~std::uint64_t{0}), index),
          .cycle = passes == 0 ? whole.cycle : derive_seed(whole.cycle, passes),
          .shard = deals_batches(whole.shard) ? Shard() : whole.shard,
          .ends_together = true,
          .destination = whole.destination};
}

void Combination::require_optional(std::size_t index) const {
  require(joiner.is_optional[index],
          "CombinedLoader: in the mode {}, some batches have nothing from loader {}. Make its member of the batch a "
          "std::optional.",
          enum_name(mode), index);
}

std::unique_ptr<Reader> read_combination(const Combination& combination, const Pass& pass,
                                         std::shared_ptr<CombinedPosition> position) {
  return std::make_unique<CombinedReader>(combination, pass, std::move(position));
}

}  // namespace fulgur::detail
