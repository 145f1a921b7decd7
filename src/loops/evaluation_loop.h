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

 private:
  struct Sites;

  std::vector<DeviceScalars> run_epoch(const std::vector<LimitedLoader>& loaders, std::optional<std::int64_t> cap);
  void run_loader(const LimitedLoader& loader, LoaderIndex which, std::optional<std::int64_t> cap);
  void run_feed(Feed& feed, LoaderIndex which, std::int64_t& step, bool writes);

  CallParts& parts_;
  UserCode& user_ = parts_.user;
  LogRouter& logs_ = parts_.logs;
  Stage stage_;
  const Sites& sites_;
  Collect collect_;
  Tracker tracker_;
};

/// `Training::predict`: `predict_step` on one batch, which no hook, logger or random stream notices.
AnyBatch predict_batch(CallParts& parts, AnyBatch batch);

}  // namespace fulgur::detail
