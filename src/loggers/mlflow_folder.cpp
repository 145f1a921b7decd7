#include "loggers/mlflow_folder.h"

#include <algorithm>
#include <cctype>

#include "base/text.h"
#include "base/zip.h"
#include "loggers/saved_state.h"

namespace fulgur::detail {
namespace {

/// One level of a path. A name that had to be changed gets a checksum, so that it stays apart from others.
std::string folder_name(const std::string& name) {
  constexpr std::size_t longest = 100;
  std::string plain = name.substr(0, longest);
  const auto is_unsafe = [](unsigned char letter) {
    return std::isalnum(letter) == 0 && letter != '-' && letter != '_';
  };
  std::ranges::replace_if(plain, is_unsafe, '_');
  return plain == name && !name.empty() ? name : text("{}.{:08x}", plain, crc32_of(name));
}

std::string experiment_path(const MLFlowLoggerOptions& options) {
  const std::optional<std::string>& run = options.run_id ? options.run_id : options.run_name;
  return folder_name(options.experiment_name) + (run ? "/run-" + folder_name(*run) : "");
}

}  // namespace

MLFlowFolder::MLFlowFolder(const std::filesystem::path& root, const MLFlowLoggerOptions& options)
    : FolderLogger(root / "fulgur_logs/mlflow" / experiment_path(options), std::nullopt),
      experiment_(experiment_path(options)) {}

Value MLFlowFolder::state_dict() { return Value::Dict{{"experiment", experiment_}, {"folder", log_dir()->string()}}; }

void MLFlowFolder::load_state_dict(const Value& state) {
  const SavedState saved(state, "MLFlowFolder");
  if (saved.get<std::string>("experiment") != experiment_) return;
  for (const std::filesystem::path& folder : earlier_log_dirs()) {
    if (folder.filename() == saved.get<std::filesystem::path>("folder").filename()) continue_in(folder);
  }
}

}  // namespace fulgur::detail
