#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "loops/call_parts.h"

namespace fulgur::detail {

/// Validation, test and prediction: one pass over each loader, without learning.
class EvaluationLoop {
 public:
  /// Receives each prediction, on the CPU, and its loader's index.
  using Collect = std::function<void(AnyBatch, std::int64_t)>;

  EvaluationLoop(CallParts& parts, Stage stage, Collect collect = {});

  /// Runs at most `cap` batches of each loader, and returns each loader's reduced values.
  std::vector<DeviceScalars> run(std::optional<std::int64_t> cap = std::nullopt);

  /// The same for one batch of this rank's own, or none. Without hooks, only the step runs.
  DeviceScalars run_on(const AnyBatch& batch, bool with_hooks);

  /// Outside a fit, `Trainer::interrupt` makes a run throw. Within one, it cuts a run short only while the result of
  /// the first of these lives. The hooks then end as those of a sanity check.
  ScopedValue<bool> allow_interruption() { return {is_interruptible_, true}; }
  bool was_interrupted() const { return was_interrupted_; }

 private:
  struct Sites;

  std::vector<DeviceScalars> run_epoch(std::size_t loaders, c10::function_ref<void(LoaderIndex)> run_batches);
  void run_batch(Feed::Item& item, LoaderIndex which);
  void call(const Hook& hook);
  void run_loader(const LimitedLoader& loader, LoaderIndex which, std::optional<std::int64_t> cap);
  void run_feed(Feed& feed, LoaderIndex which, std::int64_t& step, bool writes);

  CallParts& parts_;
  UserCode& user_ = parts_.user;
  LogRouter& logs_ = parts_.logs;
  Stage stage_;
  const Sites& sites_;
  Collect collect_;
  Tracker tracker_;
  bool calls_hooks_ = true;
  bool is_interruptible_ = false;
  bool was_interrupted_ = false;
};

/// `Training::predict`: `predict_step` on one batch, which no hook or logger notices, nor training's random stream.
AnyBatch predict_batch(CallParts& parts, AnyBatch batch);

}  // namespace fulgur::detail
