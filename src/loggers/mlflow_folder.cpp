#include "loggers/mlflow_folder.h"

#include "loggers/run_folder.h"
#include "loggers/saved_state.h"

namespace fulgur::detail {
namespace {

std::string path_of_runs(const MLFlowLoggerOptions& options) {
  return experiment_path(options.experiment_name, options.run_id ? options.run_id : options.run_name);
}

}  // namespace

MLFlowFolder::MLFlowFolder(const std::filesystem::path& root, const MLFlowLoggerOptions& options)
    : FolderLogger(root, "fulgur_logs/mlflow/" + path_of_runs(options), std::nullopt),
      experiment_(path_of_runs(options)) {}

Value MLFlowFolder::state_dict() { return Value::Dict{{"experiment", experiment_}, {"folder", log_dir()->string()}}; }

void MLFlowFolder::load_state_dict(const Value& state) {
  const SavedState saved(state, "MLFlowFolder");
  if (saved.get<std::string>("experiment") != experiment_) return;
  for (const std::filesystem::path& folder : earlier_log_dirs()) {
    if (folder.filename() == saved.get<std::filesystem::path>("folder").filename()) continue_in(folder);
  }
}

}  // namespace fulgur::detail
