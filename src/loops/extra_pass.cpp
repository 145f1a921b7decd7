#include "loops/extra_pass.h"

#include "base/messages.h"
#include "core/features.h"
#include "device/random_state.h"
#include "loops/buffer_backup.h"
#include "state/layer_modes.h"

namespace fulgur::detail {

void check_extra_pass(CallParts& parts) {
  Features(parts.context).check(Feature::ExtraPass);
  if (parts.stage() != Stage::Fit || !parts.loaders.of(Stage::Fit)) return;
  const LimitedLoader& loader = parts.loaders.training();
  require(loader.is_indexed() || loader.stream() != nullptr,
          "replay_training_data: the batches that are given to step() can't be gone over again. Use fit.");
  require(
      loader.size() || loader.is_indexed() || *parts.trainer.options.max_epochs >= 0,
      "replay_training_data: the training stream may be endless. Give an epoch a length with limit_train_batches, or "
      "set max_epochs if the stream ends.");
}

Group run_extra_pass(CallParts& parts) {
  require(parts.logs.in_training() && !parts.user.event().batch,
          "replay_training_data: no training is under way, or a batch or an evaluation is. Call it in a hook such as "
          "on_train_epoch_end or on_train_end.");
  const LimitedLoader& loader = parts.loaders.training();
  if (!loader.stream() || !parts.model.automatic_optimization()) check_extra_pass(parts);
  // A stream that has yet to show its end gives as many batches as were trained on.
  const Cursor& cursor = *parts.trainer.cursor;
  const bool may_be_endless = !loader.size() && !loader.is_indexed() && !cursor.exhausted &&
                              cursor.batches == cursor.total_batches && cursor.batches > 0;
  const std::optional<std::int64_t> limit = may_be_endless ? std::optional(cursor.batches) : std::nullopt;
  const State position = loader.stream() && cursor.total_batches > 0 ? loader.stream()->stream->state_dict() : State();
  const IsolatedRandomState isolated(parts.settings.device);
  const at::NoGradGuard no_grad;
  LatestValues unseen;
  Tracker tracker(unseen, {}, parts.parallelism->ranks(), /*training=*/true);
  const auto logging = parts.logs.log_into(tracker);
  const ScopedValue callers_event(parts.user.event(), {});
  Group peers = parts.parallelism->extra_pass([&] {
    Feed feed(loader, {.epoch = cursor.epoch, .limit = limit, .seed = parts.trainer.seed}, 0);
    for (bool more = true; more;) {
      Feed::Item item = parts.batches.fetch(feed);
      more = !item.step.is_last_batch;
      parts.batches.transfer(item);
      const BatchScope batch(parts.user.event(), parts.logs, {&item, 1}, std::nullopt, 0);
      parts.user.within(site::training_step, [&] { return parts.batches.train(); });
    }
  });
  if (!position.is_null()) loader.stream()->stream->load_state_dict(position);
  return peers;
}

void rehearse_step(CallParts& parts, Stage stage, AnyBatch batch) {
  const at::NoGradGuard no_grad;
  LatestValues unseen;
  Tracker tracker(unseen, {}, parts.parallelism->ranks(), /*training=*/false);
  const auto logging = parts.logs.log_into(tracker);
  const ScopedValue callers_event(parts.user.event(), {});
  BufferBackup buffers;
  buffers.take(parts.module());
  const AtExit put_back([&] { buffers.restore_if(1); });
  std::optional<EvalScope> eval_mode(std::in_place, parts.module());
  Feed::Item item{.batch = std::move(batch)};
  parts.batches.transfer(item);
  // In training mode, a synchronized batch norm would wait for the other ranks.
  if (stage == Stage::Fit && (!parts.trainer.options.sync_batchnorm || parts.group.size() == 1)) eval_mode.reset();
  const BatchScope scope(parts.user.event(), parts.logs, {&item, 1}, std::nullopt, 0);
  const auto step = [&] {
    if (stage == Stage::Fit) return static_cast<void>(parts.batches.train());
    parts.batches.evaluate(stage);
  };
  with_noise(
      parts.settings.device, [] { return std::uint64_t{0}; },
      [&] { parts.user.within(stage == Stage::Fit ? site::training_step : site::validation_step, step); });
}

}  // namespace fulgur::detail
