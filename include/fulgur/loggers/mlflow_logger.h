#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include <fulgur/base/duration.h>
#include <fulgur/loggers/logger.h>

namespace fulgur {

struct MLFlowLoggerOptions {
  /// Where the server keeps the experiment's artifacts, if this logger is the one to create the experiment.
  std::optional<std::string> artifact_location{};
  /// Created if the server doesn't have it.
  std::string experiment_name = "fulgur_logs";
  /// How long the end of a call of the Trainer waits for the server to take what is still queued.
  Duration flush_timeout = std::chrono::seconds(15);
  /// How many metric values may wait for the server. Beyond that, the oldest are dropped.
  std::int64_t max_queue = 100'000;
  /// Put before the key of each metric, with a hyphen.
  std::string prefix{};
  /// An existing run to log to. Unset, the logger creates one, or continues that of the checkpoint.
  std::optional<std::string> run_id{};
  /// The name of a new run. Unset, the server makes one up.
  std::optional<std::string> run_name{};
  /// Set on the run.
  std::map<std::string, std::string> tags{};
  /// The server's http or https address, without credentials. Unset, it is `MLFLOW_TRACKING_URI`.
  std::optional<std::string> tracking_uri{};
};

/// Sends metrics, hyperparameters and the final status to an MLflow tracking server, from a thread of its own.
/// Credentials come from MLflow's environment variables. Trouble with the server gives warnings, never exceptions.
class MLFlowLogger final : public Logger {
 public:
  using Options = MLFlowLoggerOptions;

  /// Throws if the options or the address are unusable. The server is first asked when something is logged.
  explicit MLFlowLogger(Options options = {});
  /// Waits like `finalize`, and then reports what was never sent.
  ~MLFlowLogger() override;

  void log_metrics(const Scalars& metrics, std::int64_t step) override;
  void log_hyperparams(const Value& hparams) override;

  /// Waits for up to `flush_timeout`, but only briefly if the server has taken nothing since the last wait ran out.
  void finalize(Status status) override;

  /// A resumed run goes on in the checkpoint's MLflow run, unless `experiment_name`, `run_id` or `run_name` has
  /// changed.
  Value state_dict() override;
  void load_state_dict(const Value& state) override;
  /// A branch is a new MLflow run, unless `run_id` is set.
  void branch_from(const Value& state) override;

  const Options& options() const;
  /// The run's ID, once the server has confirmed it.
  std::optional<std::string> run_id() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace fulgur
