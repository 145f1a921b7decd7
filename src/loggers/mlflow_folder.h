#pragma once

#include <fulgur/loggers/folder_logger.h>
#include <fulgur/loggers/mlflow_logger.h>

namespace fulgur::detail {

/// Gives a run that logs only to MLflow a folder for its checkpoints, config and hyperparameters:
/// `fulgur_logs/mlflow/EXPERIMENT/[RUN/]version_N`.
class MLFlowFolder final : public FolderLogger {
 public:
  MLFlowFolder(const std::filesystem::path& root, const MLFlowLoggerOptions& options);

  void log_metrics(const Scalars& /*metrics*/, std::int64_t /*step*/) override {}

  Value state_dict() override;
  void load_state_dict(const Value& state) override;
  void branch_from(const Value& /*state*/) override { leave_folder(); }

 private:
  /// The part of the path that stays when the root moves.
  std::string experiment_;
};

}  // namespace fulgur::detail
