#include "runs/checkpoint_paths.h"

#include <algorithm>
#include <set>

#include "base/location.h"
#include "launch/environment.h"
#include "loggers/mlflow_folder.h"

namespace fulgur::detail {
namespace {

namespace fs = std::filesystem;

template <class Kind>
Kind* first_of_kind(const std::vector<std::shared_ptr<Logger>>& loggers) {
  for (const auto& logger : loggers) {
    if (auto* found = dynamic_cast<Kind*>(logger.get())) return found;
  }
  return nullptr;
}

/// In format 1, the runs of all MLflow experiments saved into one folder. This finds those of `logger`'s there.
CheckpointFinder::Folder common_folder_for(MLFlowLogger& logger, const fs::path& root, std::int64_t depth) {
  const auto is_its_run = [run = *logger.state_dict().find("run")](const Checkpoint& checkpoint) {
    const State loggers = checkpoint.logger_states();
    const State* saved = loggers.find("MLFlowLogger");
    return saved != nullptr && saved->at("run").as<Value>() == run;
  };
  return {.path = (root / "checkpoints").lexically_normal(), .depth = depth, .accepts = is_its_run};
}

}  // namespace

std::vector<CheckpointKeeper::Files> CheckpointPaths::own_keepers() const {
  std::vector<CheckpointKeeper::Files> all;
  for (const auto& [key, keeper] : trainer_.keepers()) all.push_back(keeper->files());
  std::erase_if(all, [](const auto& files) { return !files.prefix.empty(); });
  return all;
}

std::vector<CheckpointKeeper::Files> CheckpointPaths::keepers() const {
  std::vector<CheckpointKeeper::Files> all = own_keepers();
  if (all.empty()) all.emplace_back();
  return all;
}

fs::path CheckpointPaths::known_best() const {
  std::vector<KeeperRecord> records;
  for (const auto& files : own_keepers()) records.push_back({.monitor = files.monitor, .best = files.best});
  const KeeperRecord* judge = judge_among(records);
  if (judge == nullptr) return {};
  return judge->monitor.empty() && !trainer_.final_file.empty() ? trainer_.final_file : judge->best;
}

std::vector<fs::path> CheckpointPaths::folders_for(const fs::path& dirpath) const {
  if (!dirpath.empty()) return {dirpath};
  std::vector<fs::path> runs;
  for (const auto& logger : trainer_.loggers) std::ranges::copy(logger->earlier_log_dirs(), std::back_inserter(runs));
  if (runs.empty() && first_of_kind<FolderLogger>(trainer_.loggers) == nullptr)
    runs.push_back(trainer_.options.default_root_dir);
  for (fs::path& run : runs) run = normalized(run / "checkpoints");
  return runs;
}

std::vector<CheckpointPaths::Folder> CheckpointPaths::folders() const {
  std::vector<Folder> all;
  for (const CheckpointKeeper::Files& files : keepers()) {
    for (const fs::path& folder : folders_for(files.dirpath)) all.push_back({.path = folder, .depth = files.depth});
    if (files.dirpath.empty() && first_of_kind<MLFlowFolder>(trainer_.loggers) != nullptr)
      all.push_back(common_folder_for(*first_of_kind<MLFlowLogger>(trainer_.loggers), trainer_.options.default_root_dir,
                                      files.depth));
  }
  for (const auto& [key, keeper] : trainer_.keepers()) {
    const CheckpointKeeper::Files files = keeper->files();
    if (files.prefix.empty()) continue;
    for (const fs::path& folder : folders_for(files.dirpath)) all.push_back({.path = folder, .prefix = files.prefix});
  }
  return all;
}

std::vector<CheckpointPaths::Folder> CheckpointPaths::folders_of(const Checkpoint& checkpoint) const {
  std::set<fs::path> saved_into;
  for (const KeeperRecord& keeper : checkpoint.origin().keepers) saved_into.insert(keeper.folder);
  // A logger knows its folder by the name, wherever the experiment is now.
  std::set<fs::path> log_names;
  for (const fs::path& folder : checkpoint.log_dirs()) {
    is_beside_log(folder / "checkpoints") ? saved_into.insert(folder / "checkpoints")
                                          : log_names.insert(folder.filename());
  }
  std::vector<Folder> found = folders();
  std::erase_if(found, [&](const Folder& folder) {
    const bool has_file =
        is_within(checkpoint.path(), folder.path) &&
        std::ranges::count(checkpoint.path().lexically_relative(folder.path).string(), '/') <= folder.depth;
    return !has_file && !saved_into.contains(folder.path) && !log_names.contains(folder.path.parent_path().filename());
  });
  return found;
}

std::vector<CheckpointPaths::Folder> CheckpointPaths::destinations(const fs::path& log_dir) const {
  std::vector<Folder> all;
  for (const auto& files : own_keepers()) all.push_back({.path = files.folder_in(log_dir), .depth = files.depth});
  return all;
}

// A file that has been moved takes over the files of its ranking's names, wherever it is now.
bool CheckpointPaths::must_branch(const Checkpoint& checkpoint, bool is_newest) const {
  // All tasks of a job array find a checkpoint that belongs to none of them.
  if (is_newest && array_task() && !checkpoint.array_task()) return true;
  const bool has_moved = checkpoint.has_moved();
  if (is_newest && !has_moved) return false;
  std::vector<Folder> places = folders_of(checkpoint);
  places.push_back({.path = checkpoint.path().parent_path()});
  bool found = false;
  CheckpointFinder(std::move(places)).for_each([&](const Checkpoint& other) {
    const bool is_later = !is_newest && other.saved_at() > checkpoint.saved_at();
    const bool is_foreign = other.run_id() && checkpoint.run_id() && other.run_id() != checkpoint.run_id();
    found =
        found || (is_foreign ? is_later || has_moved : is_later && other.total_batches() != checkpoint.total_batches());
  });
  return found;
}

bool CheckpointPaths::saves_beside_log() const {
  return std::ranges::any_of(keepers(), [](const auto& files) { return files.dirpath.empty(); });
}

bool CheckpointPaths::is_beside_log(const fs::path& folder) const {
  return std::ranges::any_of(trainer_.loggers, [&](const auto& logger) {
    return std::ranges::count(logger->earlier_log_dirs(), folder.parent_path()) > 0;
  });
}

// Other nodes may have other versions than this one.
std::map<fs::path, std::int64_t> CheckpointPaths::roots() const {
  std::map<fs::path, std::int64_t> all;
  for (const Folder& folder : folders()) {
    if (!folder.accepts && folder.prefix.empty()) all[folder.path] = folder.depth;
  }
  for (const auto& logger : trainer_.loggers) {
    if (const auto versions = folder_of_versions(*logger); versions && saves_beside_log())
      all[*versions] = 2 + keepers().front().depth;
  }
  return all;
}

}  // namespace fulgur::detail
