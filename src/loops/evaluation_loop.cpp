#include "loops/evaluation_loop.h"

#include <c10/core/InferenceMode.h>
#include <torch/nn/module.h>

#include <fulgur/launch/interrupted.h>
#include <fulgur/state/state_dict.h>

#include "base/random.h"
#include "data/batch_ops.h"
#include "device/random_state.h"
#include "loops/scored_weights.h"
#include "state/deferred.h"
#include "state/layer_modes.h"

namespace fulgur::detail {

struct EvaluationLoop::Sites {
  const Hook& start;
  const Hook& epoch_start;
  const Hook& batch_start;
  const Site& step;
  const Hook& batch_end;
  const Hook& epoch_end;
  const Hook& end;

  static const Sites& of(Stage stage) {
    using namespace site;
    static constexpr Sites validation{on_validation_start, on_validation_epoch_start, on_validation_batch_start,
                                      validation_step,     on_validation_batch_end,   on_validation_epoch_end,
                                      on_validation_end};
    static constexpr Sites test{on_test_start,     on_test_epoch_start, on_test_batch_start, test_step,
                                on_test_batch_end, on_test_epoch_end,   on_test_end};
    static constexpr Sites predict{on_predict_start,     on_predict_epoch_start, on_predict_batch_start, predict_step,
                                   on_predict_batch_end, on_predict_epoch_end,   on_predict_end};
    if (stage == Stage::Validate) return validation;
    return stage == Stage::Test ? test : predict;
  }
};

namespace {

[[noreturn]] void throw_interruption(TrainerState& trainer) {
  trainer.is_interrupted = false;
  throw Interrupted("interrupt() stopped an evaluation.", 0, {});
}

}  // namespace

EvaluationLoop::EvaluationLoop(CallParts& parts, Stage stage, Collect collect)
    : parts_(parts),
      stage_(stage),
      sites_(Sites::of(stage)),
      collect_(std::move(collect)),
      tracker_(parts.trainer.latest, parts.group, parts.parallelism->ranks(), /*training=*/false) {}

std::vector<DeviceScalars> EvaluationLoop::run(std::optional<std::int64_t> cap) {
  const auto& loaders = parts_.loaders.of(stage_);
  std::vector<DeviceScalars> results;
  if (!loaders || loaders->empty()) return results;
  const auto run_batches = [&](LoaderIndex which) { run_loader(loaders->at(which.value_or(0)), which, cap); };
  parts_.parallelism->evaluate(parts_.module(), [&] { results = run_epoch(loaders->size(), run_batches); });
  return results;
}

DeviceScalars EvaluationLoop::run_on(const AnyBatch& batch, bool with_hooks) {
  const ScopedValue hooks(calls_hooks_, with_hooks);
  const auto run_batches = [&](LoaderIndex which) {
    Feed::Item item{.batch = batch, .step = {.is_last_batch = true, .num_batches = 1}};
    parts_.parallelism->evaluate_as(0, parts_.trainer.seed, [&] {
      if (batch) run_batch(item, which);
    });
    tracker_.deferred_rows();
  };
  DeviceScalars results;
  parts_.parallelism->evaluate(parts_.module(), [&] { results = run_epoch(1, run_batches).front(); });
  return results;
}

void EvaluationLoop::call(const Hook& hook) {
  if (calls_hooks_) user_.call(hook);
}

std::vector<DeviceScalars> EvaluationLoop::run_epoch(std::size_t loaders,
                                                     c10::function_ref<void(LoaderIndex)> run_batches) {
  const auto which = [&](std::size_t index) { return loaders > 1 ? LoaderIndex(index) : std::nullopt; };
  was_interrupted_ = false;

  // What a module caches in inference mode can't take part in training afterwards, so fit doesn't use it.
  std::optional<c10::InferenceMode> inference;
  if (parts_.trainer.options.inference_mode && !parts_.is_within_fit()) inference.emplace();
  const at::NoGradGuard no_grad;
  const EvalScope eval_mode(parts_.module());
  const auto logging = logs_.log_into(tracker_);

  call(sites_.start);
  call(sites_.epoch_start);
  for (std::size_t index = 0; index < loaders && !was_interrupted_; ++index) run_batches(which(index));
  if (was_interrupted_ && parts_.stage() != Stage::Fit) throw_interruption(parts_.trainer);
  const auto unheeded = logs_.check_sanity(logs_.is_sanity_check() || was_interrupted_);
  const ValidatedWeights validated(parts_.context, parts_.trainer);
  tracker_.publish_epoch();
  call(sites_.epoch_end);
  tracker_.synchronize();

  std::vector<DeviceScalars> results;
  results.reserve(loaders);
  for (std::size_t index = 0; index < loaders; ++index) results.push_back(tracker_.epoch_row(which(index)));
  if (!logs_.is_sanity_check()) logs_.write_with_epoch(tracker_.epoch_row(), logs_.training_step());
  tracker_.clear();
  const ScopedValue foretold(user_.event().weights_change_after_epoch,
                             parts_.stage() == Stage::Fit && weights_change_after_epoch(parts_.trainer));
  call(sites_.end);
  validated.check();
  return results;
}

void EvaluationLoop::run_loader(const LimitedLoader& loader, LoaderIndex which, std::optional<std::int64_t> cap) {
  std::int64_t uncounted = 0;
  std::int64_t& counted = logs_.is_sanity_check() ? uncounted : parts_.trainer.evaluated[which.value_or(0)];
  const std::int64_t first_step = counted;
  const Pass pass{.epoch = parts_.trainer.cursor->epoch, .limit = cap, .seed = parts_.trainer.seed};
  const std::uint64_t key = derive_seed(pass.seed, parts_.trainer.cursor->total_batches);
  for (std::int64_t index = 0; index < parts_.parallelism->ranks().count; ++index) {
    parts_.parallelism->evaluate_as(index, key, [&] {
      Feed feed = user_.within(site::loading, [&] { return Feed(loader, pass, index); });
      if (index == 0) feed.check_order();
      std::int64_t step = first_step;
      run_feed(feed, which, step, /*writes=*/index == 0 && !logs_.is_sanity_check());
      counted = std::max(counted, step);
    });
  }
  for (const auto& [batch, row] : tracker_.deferred_rows()) {
    if (!logs_.is_sanity_check()) logs_.write(row, first_step + batch);
    counted = std::max(counted, first_step + batch + 1);
  }
}

void EvaluationLoop::run_feed(Feed& feed, LoaderIndex which, std::int64_t& step, bool writes) {
  const auto counting = logs_.count_steps_in(step);
  for (bool more = !user_.within(site::loading, [&] { return feed.is_idle(); }); more; ++step) {
    if (parts_.profiler && !parts_.is_within_fit()) parts_.profiler->next_batch();
    Feed::Item item = parts_.batches.fetch(feed);
    run_batch(item, which);
    if (writes) logs_.write(tracker_.step_row(which), step);
    // Ranks evaluate at their own pace, and so can't agree to stop on the way.
    was_interrupted_ = !item.step.is_last_batch && parts_.trainer.is_interrupted &&
                       parts_.parallelism->ranks().total == 1 && (is_interruptible_ || !parts_.is_within_fit());
    more = !item.step.is_last_batch && !was_interrupted_;
  }
}

void EvaluationLoop::run_batch(Feed::Item& item, LoaderIndex which) {
  Event& event = user_.event();
  parts_.batches.transfer(item);
  const BatchScope batch(event, logs_, {&item, 1}, which, item.step.batch_idx);
  call(sites_.batch_start);
  event.prediction = user_.within(sites_.step, [&] { return parts_.batches.evaluate(stage_); });
  call(sites_.batch_end);
  if (!collect_) return;
  const auto on_host = [](const at::Tensor& one) { return (Deferred::of(one) ? full_tensor(one) : one).cpu(); };
  collect_(map_tensors(event.prediction, on_host), which.value_or(0));
}

AnyBatch predict_batch(CallParts& parts, AnyBatch batch) {
  const at::NoGradGuard no_grad;
  const EvalScope eval_mode(parts.module());
  Feed::Item item{.batch = std::move(batch)};
  parts.batches.transfer(item);
  const ScopedValue shown(parts.user.event(), {.batch = item.batch});
  AnyBatch prediction;
  const auto step = [&] {
    prediction = parts.user.within(site::predict_step, [&] { return parts.batches.evaluate(Stage::Predict); });
  };
  with_noise(
      parts.settings.device, [&] { return parts.trainer.next_noise(); }, [&] { parts.parallelism->run_forward(step); });
  return prediction;
}

}  // namespace fulgur::detail
