#include "loops/evaluation_loop.h"

#include <c10/core/InferenceMode.h>
#include <torch/nn/module.h>

#include <fulgur/state/state_dict.h>

#include "base/random.h"
#include "data/batch_ops.h"
#include "device/random_state.h"
#include "loops/batch.h"
#include "loops/scored_weights.h"
#include "state/deferred.h"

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

/// Puts a module in eval mode, and later gives each submodule its own mode back: a frozen backbone stays frozen.
class EvalMode {
 public:
  explicit EvalMode(torch::nn::Module& root) : root_(root), root_was_training_(root.is_training()) {
    for (auto& module : root.modules(/*include_self=*/false)) modes_.emplace_back(module, module->is_training());
    root.eval();
  }

  EvalMode(const EvalMode&) = delete;
  EvalMode& operator=(const EvalMode&) = delete;

  // train() sets a whole subtree, and parents come before their children, so each module has the last word on itself.
  ~EvalMode() {
    root_.train(root_was_training_);
    for (const auto& [module, was_training] : modes_) module->train(was_training);
  }

 private:
  torch::nn::Module& root_;
  bool root_was_training_;
  std::vector<std::pair<std::shared_ptr<torch::nn::Module>, bool>> modes_;
};

}  // namespace

EvaluationLoop::EvaluationLoop(Run& run, Stage stage, Collect collect)
    : run_(run),
      stage_(stage),
      sites_(Sites::of(stage)),
      collect_(std::move(collect)),
      tracker_(run.trainer.latest, run.group(), run.parallelism->ranks(), /*training=*/false) {}

std::vector<DeviceScalars> EvaluationLoop::run(std::optional<std::int64_t> cap) {
  const auto& loaders = run_.loaders.of(stage_);
  std::vector<DeviceScalars> results;
  if (loaders && !loaders->empty())
    run_.parallelism->evaluate(run_.module(), [&] { results = run_epoch(*loaders, cap); });
  return results;
}

std::vector<DeviceScalars> EvaluationLoop::run_epoch(const std::vector<LimitedLoader>& loaders,
                                                     std::optional<std::int64_t> cap) {
  const auto which = [&](std::size_t index) { return loaders.size() > 1 ? LoaderIndex(index) : std::nullopt; };

  // What a module caches in inference mode can't take part in training afterwards, so fit doesn't use it.
  std::optional<c10::InferenceMode> inference;
  if (run_.options().inference_mode && !run_.is_within_fit()) inference.emplace();
  const at::NoGradGuard no_grad;
  const EvalMode eval_mode(run_.module());
  const auto logging = run_.logs.log_into(tracker_);

  run_.call(sites_.start);
  run_.call(sites_.epoch_start);
  for (std::size_t index = 0; index < loaders.size(); ++index) run_loader(loaders[index], which(index), cap);
  const ValidatedWeights validated(run_);
  tracker_.publish_epoch();
  run_.call(sites_.epoch_end);
  tracker_.synchronize();

  std::vector<DeviceScalars> results;
  results.reserve(loaders.size());
  for (std::size_t index = 0; index < loaders.size(); ++index) results.push_back(tracker_.epoch_row(which(index)));
  if (!run_.sanity_checking()) run_.logs.write_with_epoch(tracker_.epoch_row(), run_.trainer.cursor.logger_step);
  tracker_.clear();
  const ScopedValue foretold(run_.event.weights_change_after_epoch,
                             run_.stage() == Stage::Fit && weights_change_after_epoch(run_.trainer));
  run_.call(sites_.end);
  validated.check();
  return results;
}

void EvaluationLoop::run_loader(const LimitedLoader& loader, LoaderIndex which, std::optional<std::int64_t> cap) {
  std::int64_t uncounted = 0;
  std::int64_t& counted = run_.sanity_checking() ? uncounted : run_.trainer.cursor.evaluated[which.value_or(0)];
  const std::int64_t first_step = counted;
  const Pass pass{.epoch = run_.current_epoch(), .limit = cap, .seed = run_.trainer.seed};
  const std::uint64_t key = derive_seed(pass.seed, run_.trainer.cursor.total_batches);
  for (std::int64_t index = 0; index < run_.parallelism->ranks().count; ++index) {
    run_.parallelism->evaluate_as(index, key, [&] {
      Feed feed = run_.within(site::loading, [&] { return Feed(loader, pass, index); });
      if (index == 0) feed.check_order();
      std::int64_t step = first_step;
      run_feed(feed, which, step, /*writes=*/index == 0 && !run_.sanity_checking());
      counted = std::max(counted, step);
    });
  }
  for (const auto& [batch, row] : tracker_.deferred_rows()) {
    if (!run_.sanity_checking()) run_.logs.write(row, first_step + batch);
    counted = std::max(counted, first_step + batch + 1);
  }
}

void EvaluationLoop::run_feed(Feed& feed, LoaderIndex which, std::int64_t& step, bool writes) {
  const auto counting = run_.logs.count_steps_in(step);
  Event& event = run_.event;
  for (bool more = !run_.within(site::loading, [&] { return feed.is_idle(); }); more; ++step) {
    if (run_.profiler && !run_.is_within_fit()) run_.profiler->next_batch();
    Feed::Item item = fetch(run_, feed);
    more = !item.step.is_last_batch;
    transfer(run_, item);
    const BatchScope batch(run_, {&item, 1}, which, item.step.batch_idx);
    run_.call(sites_.batch_start);
    event.prediction = run_evaluation_step(run_, stage_, sites_.step);
    run_.call(sites_.batch_end);
    if (collect_) {
      const auto on_host = [](const at::Tensor& one) { return (Deferred::of(one) ? full_tensor(one) : one).cpu(); };
      collect_(map_tensors(event.prediction, on_host), which.value_or(0));
    }
    if (writes) run_.logs.write(tracker_.step_row(which), step);
  }
}

AnyBatch predict_batch(Run& run, AnyBatch batch) {
  const IsolatedRandomState isolated(run.device());
  const at::NoGradGuard no_grad;
  const EvalMode eval_mode(run.module());
  Feed::Item item{.batch = std::move(batch), .step = {}, .position = {}, .waited = 0};
  transfer(run, item);
  const ScopedValue shown(run.event, {});
  run.event.batch = item.batch;
  AnyBatch prediction;
  const auto predict = [&] { prediction = run_evaluation_step(run, Stage::Predict, site::predict_step); };
  run.sharding ? run.parallelism->evaluate_as(0, 0, predict) : predict();
  return prediction;
}

}  // namespace fulgur::detail
