#include "loops/loaders.h"

#include "data/combined_source.h"
#include "loops/run.h"

namespace fulgur::detail {

const std::optional<std::vector<LimitedLoader>>& Loaders::of(Stage stage) {
  if (const auto known = by_stage_.find(stage); known != by_stage_.end()) return known->second;
  std::optional<std::vector<LimitedLoader>> limited;
  if (batch_limit(run_->options(), stage).value() > 0) {
    if (const Sources sources = run_->within(site::loading, [&] { return ModuleAccess::sources(*data_, stage); })) {
      limited.emplace();
      for (const SourcePtr& source : stage == Stage::Fit ? *sources : split_sequences(*sources))
        limited->emplace_back(
            source, stage, std::ssize(*limited), run_->options(), run_->group(), *run_->parallelism,
            Destination{run_->device(),
                        run_->model.converts_batches() ? run_->settings.precision.floating_type() : std::nullopt});
    }
  }
  return by_stage_[stage] = std::move(limited);
}

void Loaders::reload(Stage stage, std::int64_t epoch) {
  const ScopedValue as_of(run_->trainer.cursor.epoch, epoch);
  by_stage_.erase(stage);
  of(stage);
}

bool Loaders::reload_if_due(Stage stage) {
  Cursor& cursor = run_->trainer.cursor;
  std::optional<std::int64_t>& loaded_in =
      stage == Stage::Fit ? cursor.training_loaded_in : cursor.validation_loaded_in;
  const std::int64_t every = run_->options().reload_dataloaders_every_n_epochs;
  if (every == 0 || (loaded_in && cursor.epoch - *loaded_in < every)) return false;
  reload(stage, loaded_in.emplace(cursor.epoch));
  return true;
}

}  // namespace fulgur::detail
