#include "trainer/checkpoint_paths.h"

#include <algorithm>
#include <set>

#include <fulgur/callbacks/on_exception_checkpoint.h>

#include "base/location.h"
#include "base/messages.h"
#include "launch/environment.h"
#include "loggers/mlflow_folder.h"
#include "storage/storage.h"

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

State logger_states(const Checkpoint& checkpoint) {
  const State* own = checkpoint.state().find("fulgur");
  const State* training = own ? own->find("training") : nullptr;
  return training ? training->at("loggers") : State::Dict();
}

/// In format 1, the runs of all MLflow experiments saved into one folder. This finds those of `logger`'s there.
CheckpointFinder::Folder common_folder_for(MLFlowLogger& logger, const fs::path& root, std::int64_t depth) {
  const auto is_its_run = [run = *logger.state_dict().find("run")](const Checkpoint& checkpoint) {
    const State loggers = logger_states(checkpoint);
    const State* saved = loggers.find("MLFlowLogger");
    return saved != nullptr && saved->at("run").as<Value>() == run;
  };
  return {.path = (root / "checkpoints").lexically_normal(), .depth = depth, .accepts = is_its_run};
}

std::int64_t depth_of(const ModelCheckpoint& callback) { return std::ranges::count(callback.options().filename, '/'); }

}  // namespace

CheckpointPaths::CheckpointPaths(const TrainerState& trainer) : trainer_(trainer) {
  for (const auto& callback : trainer.callbacks) {
    if (auto saves = std::dynamic_pointer_cast<ModelCheckpoint>(callback)) callbacks_.push_back(std::move(saves));
  }
  has_own_ = !callbacks_.empty();
  if (!has_own_) callbacks_.push_back(std::make_shared<ModelCheckpoint>());
}

std::optional<Checkpoint> CheckpointPaths::search(const fs::path& word, bool to_resume, Contents contents) const {
  return word == "last" ? CheckpointFinder(folders()).newest(to_resume, contents) : best(contents);
}

const ModelCheckpoint& CheckpointPaths::ranking_callback() const {
  const auto ranks = [](const auto& callback) { return !callback->options().monitor.empty(); };
  const auto found = std::ranges::find_if(callbacks_, ranks);
  return found == callbacks_.end() ? *callbacks_.front() : **found;
}

// Each change of a ranking saves a file, so the newest knows the best. A run that is under way may replace that
// meanwhile.
std::optional<Checkpoint> CheckpointPaths::best(Contents contents) const {
  if (!known_best().empty()) return Checkpoint::read(known_best(), contents);
  if (trainer_.fitted != nullptr && trainer_.cursor.total_batches > 0)
    return std::nullopt;  // Another run's is not this one's.
  for (fs::path missing;;) {
    const std::optional<Checkpoint> newest =
        CheckpointFinder(folders()).newest(/*to_resume=*/false, Contents::WithoutTensors);
    fs::path path;
    if (newest) newest->restoring([&] { path = best_named_by(*newest); });
    if (path.empty()) return std::nullopt;
    try {
      return Checkpoint::read(path, contents);
    } catch (const Unreadable& error) {
      if (!error.is_missing() || std::exchange(missing, path) == path) throw;
    }
  }
}

fs::path CheckpointPaths::best_named_by(const Checkpoint& newest) const {
  const std::vector<Checkpoint::Ranking> rankings = newest.rankings();
  const bool monitors = !ranking_callback().options().monitor.empty();
  auto found = std::ranges::find(rankings, ranking_callback().state_key(), &Checkpoint::Ranking::key);
  if (found == rankings.end() || !monitors)
    found = std::ranges::find_if(rankings,
                                 [](const auto& one) { return one.key.find("'monitor': None") == std::string::npos; });
  if (found == rankings.end()) found = rankings.begin();
  if (found == rankings.end() || found->best.empty()) return {};
  if (!newest.has_moved()) return found->best;
  const fs::path name = found->best.lexically_relative(found->folder);
  for (const Folder& folder : folders_of(newest)) {
    if (storage_of(folder.path).exists(folder.path / name)) return folder.path / name;
  }
  return found->best;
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
  for (const auto& callback : callbacks_) {
    for (const fs::path& folder : folders_for(callback->options().dirpath))
      all.push_back({.path = folder, .depth = depth_of(*callback)});
    if (callback->options().dirpath.empty() && first_of_kind<MLFlowFolder>(trainer_.loggers) != nullptr)
      all.push_back(common_folder_for(*first_of_kind<MLFlowLogger>(trainer_.loggers), trainer_.options.default_root_dir,
                                      depth_of(*callback)));
  }
  for (const auto& callback : trainer_.callbacks) {
    if (const auto* rescuer = dynamic_cast<const OnExceptionCheckpoint*>(callback.get())) {
      for (const fs::path& folder : folders_for(rescuer->options().dirpath))
        all.push_back({.path = folder, .prefix = rescuer->options().filename});
    }
  }
  return all;
}

std::vector<CheckpointPaths::Folder> CheckpointPaths::folders_of(const Checkpoint& checkpoint) const {
  std::set<fs::path> saved_into;
  for (const Checkpoint::Ranking& ranking : checkpoint.rankings()) saved_into.insert(ranking.folder);
  // A logger knows its folder by the name, wherever the experiment is now.
  std::set<fs::path> log_names;
  const State loggers = logger_states(checkpoint);
  for (const auto& [key, state] : loggers.entries()) {
    if (const State* folder = state.find("folder"); folder && folder->get_if<std::string>())
      log_names.insert(folder->as<fs::path>().filename());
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
  for (std::size_t i = 0; has_own_ && i < callbacks_.size(); ++i) {
    const fs::path& dirpath = callbacks_[i]->options().dirpath;
    all.push_back(
        {.path = dirpath.empty() ? normalized(log_dir / "checkpoints") : dirpath, .depth = depth_of(*callbacks_[i])});
  }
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
  return std::ranges::any_of(callbacks_, [](const auto& callback) { return callback->options().dirpath.empty(); });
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
      all[*versions] = 2 + depth_of(*callbacks_.front());
  }
  return all;
}

fs::path CheckpointPaths::save_for_signal(Context& context) const {
  const auto keeps_last = [](const auto& callback) {
    return callback->options().save_last && !callback->options().save_weights_only;
  };
  const auto found = std::ranges::find_if(callbacks_, keeps_last);
  return (found == callbacks_.end() ? callbacks_.front() : *found)->save_for_signal(context);
}

}  // namespace fulgur::detail
