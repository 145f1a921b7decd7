#pragma once

#include <memory>
#include <vector>

#include <fulgur/core/callback.h>
#include <fulgur/core/options.h>
#include <fulgur/loggers/logger.h>

namespace fulgur::detail {

/// A Trainer's callbacks and loggers: those that were added, and the defaults that none of them replaces.
class CallbacksAndLoggers {
 public:
  explicit CallbacksAndLoggers(const TrainerOptions& options);

  void add(std::shared_ptr<Callback> callback);
  void add(std::shared_ptr<Logger> logger);
  /// It replaces none of them, and runs after them.
  void add_beside_defaults(std::shared_ptr<Callback> callback) { default_callbacks_.push_back(std::move(callback)); }

  /// In the order in which they run.
  std::vector<std::shared_ptr<Callback>> callbacks() const;
  std::vector<std::shared_ptr<Logger>> loggers() const;

  bool has_time_limit() const;

 private:
  const TrainerOptions& options_;
  std::vector<std::shared_ptr<Callback>> added_callbacks_;
  std::vector<std::shared_ptr<Callback>> default_callbacks_;
  std::vector<std::shared_ptr<Logger>> added_loggers_;
  std::vector<std::shared_ptr<Logger>> default_loggers_;
  /// For a run whose only loggers have no folder, and one of which is MLflow's.
  std::shared_ptr<Logger> mlflow_folder_;
};

}  // namespace fulgur::detail
