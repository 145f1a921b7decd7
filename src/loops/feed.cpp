#include "loops/feed.h"

#include <algorithm>
#include <array>
#include <limits>

#include "base/clock.h"
#include "base/messages.h"
#include "base/random.h"
#include "core/features.h"
#include "distributed/access.h"

namespace fulgur::detail {
namespace {

struct Purpose {
  std::string_view adjective;
  std::string_view limit_name;
  Amount TrainerOptions::* limit;
};

const Purpose& purpose_of(Stage stage) {
  static constexpr std::array<Purpose, 4> purposes{{
      {"training", "limit_train_batches", &TrainerOptions::limit_train_batches},
      {"validation", "limit_val_batches", &TrainerOptions::limit_val_batches},
      {"test", "limit_test_batches", &TrainerOptions::limit_test_batches},
      {"prediction", "limit_predict_batches", &TrainerOptions::limit_predict_batches},
  }};
  return purposes.at(static_cast<std::size_t>(stage));
}

std::string describe(Stage stage, std::int64_t index) {
  return index == 0 ? text("the {} loader", purpose_of(stage).adjective)
                    : text("{} loader {}", purpose_of(stage).adjective, index);
}

// Whole batches of predictions can be put back in order, whatever a prediction holds.
Shard shard_for(Stage stage, const TrainerOptions& options, const OwnRanks& ranks) {
  Shard::By by = stage == Stage::Predict ? Shard::By::Batches : Shard::By::Samples;
  if (stage == Stage::Fit) by = Shard::By::PaddedSamples;
  return {options.use_distributed_sampler ? by : Shard::By::Nothing, ranks.first, ranks.total};
}

}  // namespace

const Amount& batch_limit(const TrainerOptions& options, Stage stage) { return options.*purpose_of(stage).limit; }

LimitedLoader::LimitedLoader(SourcePtr source, Stage stage, std::int64_t index, const TrainerOptions& options,
                             const Group& group, const OwnRanks& ranks, Destination destination)
    : source_(std::move(source)),
      stage_(stage),
      index_(index),
      in_order_(options.overfit_batches.value() > 0 && (stage == Stage::Fit || stage == Stage::Validate)),
      shard_(shard_for(stage, options, ranks)),
      destination_(destination) {
  const Amount& limit = batch_limit(options, stage);
  const std::string_view option = in_order_ ? "overfit_batches" : purpose_of(stage).limit_name;
  for (std::int64_t rank = shard_.rank; rank < shard_.rank + ranks.count; ++rank) {
    sizes_.push_back(source_->size({.in_order = in_order_, .shard = {shard_.by, rank, shard_.ranks}}));
  }
  const std::optional<std::int64_t> own = sizes_.front();
  const auto sizes = options.use_distributed_sampler
                         ? std::vector{source_->size({.in_order = in_order_, .shard = {shard_.by, 0, shard_.ranks}})}
                         : from_all(group, "opening a loader", own);
  const std::optional<std::int64_t> whole = stage == Stage::Fit ? std::ranges::min(sizes) : std::ranges::max(sizes);
  if (const auto most = std::ranges::max(sizes); stage == Stage::Fit && whole && limit.of(*whole) < limit.of(*most))
    warn("an epoch ends after the shortest rank's {} batches, and another rank has {}. Even them out.", *whole, *most);
  samples_per_batch_ = source_->samples_per_batch(shard_);
  if (stage == Stage::Fit) layout_ = source_->layout(shard_);
  if (!options.use_distributed_sampler) {
    std::tie(samples_per_batch_, layout_) =
        from_rank_zero(group, "opening a loader", std::pair(samples_per_batch_, layout_));
  }
  if (options.use_distributed_sampler && group.size() > 1) {
    group_ = group;
    agree_on_data();
  }
  is_stream_ = !own;
  require(is_stream_ == !whole, "Trainer: {} is a stream on some ranks only. Use one kind of data on all.",
          describe(stage, index));
  if (is_stream_) {
    if (stage == Stage::Fit && !(is_indexed() && is_shared())) Features(options).check(Feature::TrainingStream);
    require(limit.is_count() || limit.value() == 1,
            "Trainer: {} is the fraction {}, but {} {} of unknown length. Give a count of batches.", option,
            limit.to_string(), describe(stage, index), is_indexed() ? "has a batch sampler" : "is a stream");
    if (limit.is_count()) std::ranges::fill(sizes_, limit.of(std::numeric_limits<std::int64_t>::max()));
    return;
  }
  require(*whole > 0, "Trainer: {} has no batches. Give it data; with drop_last, at least batch_size samples.",
          describe(stage, index));
  require(limit.of(*whole) > 0,
          "Trainer: {} is {}, which is less than one of the {} batches of {}. Raise it, or give a count.", option,
          limit.to_string(), *whole, describe(stage, index));
  for (std::optional<std::int64_t>& size : sizes_) size = std::min(*size, limit.of(*whole));
}

// Each rank takes its share by places, which have to mean the same samples on all.
void LimitedLoader::agree_on_data() {
  const auto all = from_all(group_, "opening a loader", std::pair(source_->own_seed(), source_->glimpse()));
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    if (all[rank].first != all.front().first) common_seed_ = all.front().first.value_or(0);
    require(all[rank].second == all.front().second,
            "Trainer: {} has other rows on rank {} than on rank 0, so they can't divide it. Make and split the data "
            "alike on all, after seed_everything with one seed. If each rank has data of its own, turn "
            "use_distributed_sampler off.",
            describe(stage_, index_), rank);
  }
}

void Feed::check_order() const {
  if (!reader_->order()) return;
  const auto all = from_all(loader_.group_, "comparing the samplers' orders", reader_->order());
  require(std::ranges::count(all, all.front()) == std::ssize(all),
          "Trainer: the sampler of {} gives the ranks different orders, so some samples would come twice and others "
          "never. Draw from the Epoch's seed alone, or turn use_distributed_sampler off.",
          describe(loader_.stage_, loader_.index_));
}

Feed::Feed(LimitedLoader loader, Pass pass, std::int64_t index, AnyBatch ahead)
    : loader_(std::move(loader)),
      size_(loader_.sizes_.at(index)),
      epoch_(pass.epoch),
      first_(pass.first),
      given_(pass.first) {
  if (pass.limit) size_ = std::min(*pass.limit, size_.value_or(*pass.limit));
  pass.limit = size_;
  pass.in_order = loader_.in_order_;
  pass.common_seed = loader_.common_seed_;
  pass.shard = loader_.shard_;
  pass.shard.rank += index;
  pass.destination = loader_.destination_;
  // Each evaluation loader gets randomness of its own. Epochs take the small keys, and so these count down.
  if (loader_.stage_ != Stage::Fit) {
    pass.seed = derive_seed(derive_seed(pass.seed, ~static_cast<std::uint64_t>(loader_.stage_)), loader_.index_);
  }
  if (ahead) {
    ahead_ = {std::move(ahead), pass.position};
    ++pass.first;
  }
  reader_ = loader_.source_->open(pass);
}

bool Feed::is_idle() { return loader_.shard_.ranks > 1 && !(ahead_ = reader_->next()).batch; }

bool Feed::is_over() {
  if (size_ && given_ >= *size_) return true;
  if ((reads_ahead_ && !may_have_ended()) || ahead_.batch || given_ == 0) return false;
  const double began = now();
  ahead_ = reader_->next();
  waited_ = now() - began;
  return !ahead_.batch;
}

Feed::Item Feed::next() {
  const double began = now() - std::exchange(waited_, 0);
  auto [batch, position, part, padding] = ahead_.batch ? std::exchange(ahead_, {}) : reader_->next();
  if (!batch) {
    const char* without_length = loader_.is_indexed()
                                     ? "A batch sampler must give a batch in each epoch."
                                     : "A stream must give a batch in each epoch; go back to its beginning in start().";
    fail("Trainer: {} has no batch {} in epoch {}. {}", describe(loader_.stage_, loader_.index_), given_, epoch_,
         loader_.is_stream_ ? without_length
                            : "Its data shrank; set reload_dataloaders_every_n_epochs if its size changes.");
  }
  Step step{.batch_idx = given_++,
            .dataloader_idx = loader_.stage_ == Stage::Fit ? part : loader_.index_,
            .num_batches = size_,
            .padding = padding};
  step.is_last_batch = given_ == size_;
  if (positioned_) position = positioned_->state_dict();
  if (loader_.is_stream_ && reads_ahead_ && !step.is_last_batch) {
    ahead_ = reader_->next();
    step.is_last_batch = !ahead_.batch;
    // Finding its end may have moved the stream on.
    if (step.is_last_batch) position = positioned_ ? positioned_->state_dict() : ahead_.position;
  }
  return {std::move(batch), step, std::move(position), now() - began};
}

}  // namespace fulgur::detail
