// Where the fit loop's batches come from: when it asks for loaders, and how it reads them.

#include "base/messages.h"
#include "distributed/access.h"
#include "loops/fit_loop.h"

namespace fulgur::detail {

void FitLoop::load_data() {
  // A resumed run asks for the loaders as of the epoch in which the first run last did.
  if (cursor_.training_loaded_in > 0) load(Stage::Fit, *cursor_.training_loaded_in);
  if (cursor_.validation_loaded_in > 0) load(Stage::Validate, *cursor_.validation_loaded_in);
  const bool resumed = cursor_.training_loaded_in.has_value();
  {
    const ScopedValue as_at_first(cursor_.epoch, resumed ? 0 : cursor_.epoch);
    plan_validation();
  }
  if (resumed) return;
  cursor_.training_loaded_in = cursor_.epoch;
  if (schedule_ && schedule_->includes_epoch(cursor_.epoch)) cursor_.validation_loaded_in = cursor_.epoch;
}

void FitLoop::load(Stage stage, std::int64_t epoch) {
  const ScopedValue as_of(cursor_.epoch, epoch);
  run_.forget_loaders(stage);
  run_.loaders(stage);
}

void FitLoop::plan_validation() {
  const std::optional<std::int64_t> batches = training_loader().size();
  for (const std::optional<std::int64_t>& other : from_all(run_.group(), "opening the training loader", batches)) {
    require(other == batches,
            "Trainer: the training loader has another length on another rank. Give all ranks the whole data, or turn "
            "use_distributed_sampler off.");
  }
  if (validates()) schedule_.emplace(options_, batches, run_.shared_time());
}

bool FitLoop::validates() { return run_.loaders(Stage::Validate).has_value(); }

bool FitLoop::reload_if_due(Stage stage) {
  std::optional<std::int64_t>& loaded_in =
      stage == Stage::Fit ? cursor_.training_loaded_in : cursor_.validation_loaded_in;
  const std::int64_t every = options_.reload_dataloaders_every_n_epochs;
  if (every == 0 || (loaded_in && cursor_.epoch - *loaded_in < every)) return false;
  load(stage, loaded_in.emplace(cursor_.epoch));
  return true;
}

const LimitedLoader& FitLoop::training_loader() { return run_.loaders(Stage::Fit)->front(); }

void FitLoop::fetch_batches() {
  if (feeds_.empty()) open_feeds();
  for (Feed& feed : feeds_) items_.push_back(run_.fetch(feed));
  stream_position_ = std::move(items_.front().position);
  if (run_.world_size() > 1 && training_loader().is_stream()) end_with_shortest_stream(items_.front().step);
}

void FitLoop::open_feeds() {
  const LimitedLoader& loader = training_loader();
  const State position = std::exchange(stream_must_seek_, false) ? stream_position_ : State();
  const Pass pass{.epoch = cursor_.epoch, .first = cursor_.batches, .position = position, .seed = run_.seed()};
  run_.within(site::loading, [&] {
    for (std::int64_t lane = 0; lane < loader.lanes(); ++lane) feeds_.emplace_back(loader, pass, lane);
  });
}

// A longer stream has been read ahead, and goes back if it can.
void FitLoop::end_with_shortest_stream(Step& step) {
  const bool ends = run_.group().all_reduce(step.is_last_batch ? 1 : 0) > 0;
  stream_must_seek_ = ends && !step.is_last_batch;
  if (ends && training_loader().is_shared()) {
    stream_position_ = from_rank_zero(run_.group(), "the end of a stream", stream_position_);
    stream_must_seek_ = true;
  }
  step.is_last_batch = ends;
}

}  // namespace fulgur::detail
