#include "loops/batch.h"

#include "base/messages.h"
#include "data/batch_ops.h"
#include "device/random_state.h"
#include "storage/mapping_guard.h"

namespace fulgur::detail {

Feed::Item fetch(Run& run, Feed& feed) {
  Feed::Item item = run.within(site::loading, [&] { return feed.next(); });
  check_mapped_files();
  return item;
}

void transfer(Run& run, Feed::Item& item) {
  DeviceSettings& settings = run.settings;
  run.within(site::batch_transfer, [&] {
    if (settings.precision.floating_type() && run.model.converts_batches()) {
      item.batch =
          map_tensors(item.batch, [&](const at::Tensor& tensor) { return settings.precision.convert(tensor); });
    }
    ModuleAccess::before_transfer(run.model, item.batch, item.step);
    if (settings.transfer.changes_batches()) {
      replace_tensors(item.batch, [&](at::Tensor tensor) { return settings.transfer.bring(std::move(tensor)); });
    }
    ModuleAccess::after_transfer(run.model, item.batch, item.step);
  });
}

BatchScope::BatchScope(Run& run, std::span<const Feed::Item> items, LoaderIndex loader, std::int64_t stamp)
    : run_(run), items_(items) {
  run.logs.tracker().begin_batch(loader, stamp, run.trainer.cursor.logger_step);
  show(0);
}

BatchScope::~BatchScope() {
  run_.logs.tracker().end_batch();
  run_.event = {};
}

void BatchScope::show(std::int64_t index) {
  if (std::exchange(shown_, index) == index) return;
  const Feed::Item& item = items_[index];
  run_.logs.tracker().show_batch(item.batch);
  run_.event.batch = item.batch;
  run_.event.data_wait_time = item.waited;
  run_.event.step = item.step;
}

Loss run_training_step(Run& run) {
  const auto mixing = run.settings.precision.mixing();
  return run.within(site::training_step,
                    [&] { return ModuleAccess::train_on(run.model, run.event.batch, run.event.step); });
}

AnyBatch run_evaluation_step(Run& run, Stage stage, const Site& site) {
  const auto mixing = run.settings.precision.mixing();
  return run.within(site, [&] { return ModuleAccess::evaluate_on(run.model, stage, run.event.batch, run.event.step); });
}

void check_can_replay(Run& run) {
  require(run.model.automatic_optimization(),
          "replay_training_data: a manual training_step can't be run without training. Optimize automatically.");
  if (run.stage() != Stage::Fit || !run.loaders.of(Stage::Fit)) return;
  const LimitedLoader& loader = run.loaders.training();
  require(loader.is_indexed() || loader.stream() != nullptr,
          "replay_training_data: the batches that are given to step() can't be gone over again. Use fit.");
  require(
      loader.size() || loader.is_indexed() || *run.options().max_epochs >= 0,
      "replay_training_data: the training stream may be endless. Give an epoch a length with limit_train_batches, or "
      "set max_epochs if the stream ends.");
}

Group replay_epoch(Run& run) {
  require(run.logs.in_training() && !run.event.batch,
          "replay_training_data: no training is under way, or a batch or an evaluation is. Call it in a hook such as "
          "on_train_epoch_end or on_train_end.");
  const LimitedLoader& loader = run.loaders.training();
  if (!loader.stream() || !run.model.automatic_optimization()) check_can_replay(run);
  // A stream that has yet to show its end gives as many batches as were trained on.
  const Cursor& cursor = run.trainer.cursor;
  const bool may_be_endless = !loader.size() && !loader.is_indexed() && !cursor.exhausted &&
                              cursor.batches == cursor.total_batches && cursor.batches > 0;
  const std::optional<std::int64_t> limit = may_be_endless ? std::optional(cursor.batches) : std::nullopt;
  const State position = loader.stream() && cursor.total_batches > 0 ? loader.stream()->stream->state_dict() : State();
  const IsolatedRandomState isolated(run.device());
  const at::NoGradGuard no_grad;
  LatestValues unseen;
  Tracker tracker(unseen, {}, run.parallelism->ranks(), /*training=*/true);
  const auto logging = run.logs.log_into(tracker);
  const ScopedValue callers_event(run.event, {});
  Group peers = run.parallelism->replay([&] {
    Feed feed(loader, {.epoch = run.current_epoch(), .limit = limit, .seed = run.trainer.seed}, 0);
    for (bool more = true; more;) {
      Feed::Item item = fetch(run, feed);
      more = !item.step.is_last_batch;
      transfer(run, item);
      const BatchScope batch(run, {&item, 1}, std::nullopt, 0);
      run_training_step(run);
    }
  });
  if (!position.is_null()) loader.stream()->stream->load_state_dict(position);
  return peers;
}

}  // namespace fulgur::detail
