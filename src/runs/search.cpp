#include "runs/search.h"

#include <algorithm>

#include "base/location.h"
#include "base/messages.h"
#include "config/yaml_reader.h"
#include "runs/experiment.h"
#include "state/shard_index.h"
#include "storage/storage.h"

namespace fulgur::detail {
namespace {

namespace fs = std::filesystem;

/// How many levels of folders a checkpoint's name may have in a run that this Trainer knows nothing of.
constexpr std::int64_t deepest_name = 4;

/// Where the run in `folder` has saved, as far as that folder tells.
std::vector<CheckpointFinder::Folder> folders_of_run(const fs::path& folder) {
  std::vector<CheckpointFinder::Folder> all{{.path = folder / "checkpoints", .depth = deepest_name}, {.path = folder}};
  if (!has_log(folder) || !fs::exists(folder / "config.yaml")) return all;
  const State config(read_yaml_file(folder / "config.yaml").value);
  const State* callbacks = config.find("trainer") ? config.at("trainer").find("callbacks") : nullptr;
  for (const State& callback : callbacks && callbacks->get_if<State::List>() ? callbacks->items() : State::List()) {
    const State* dirpath = callback.find("init_args") ? callback.at("init_args").find("dirpath") : nullptr;
    if (const auto* name = dirpath ? dirpath->get_if<std::string>() : nullptr; name && !name->empty())
      all.push_back({.path = resolve(*name), .depth = deepest_name});
  }
  return all;
}

/// Whether `recorded` is `path`, or was before its experiment moved.
bool stands_for(const fs::path& recorded, const fs::path& path, int names) {
  if (storage_of(recorded).exists(recorded)) return storage_of(recorded).is_same_file(recorded, path);
  return recorded.filename() == path.filename() &&
         (names == 1 || recorded.parent_path().filename() == path.parent_path().filename());
}

}  // namespace

bool has_log(const fs::path& folder) { return !is_url(folder) && storage_of(folder).exists(folder / "hparams.yaml"); }

bool is_run_folder(const fs::path& path) {
  if (path.empty() || is_search_word(path)) return false;
  const Storage& storage = storage_of(path);
  if (storage.is_file(path) || weights_in_folder(path)) return false;
  const auto has_checkpoints = [&](const fs::path& folder) {
    return std::ranges::count(storage.list(folder, 0), ".ckpt", &fs::path::extension) > 0;
  };
  return has_log(path) || has_checkpoints(path) || has_checkpoints(path / "checkpoints");
}

Checkpoint best_of_run(const fs::path& folder, Contents contents) {
  const TrainerState no_trainer{.options = {.default_root_dir = folder}};
  std::optional<Checkpoint> best = Search(no_trainer, folder, {.contents = contents}).run();
  require(best.has_value(), "the run in {:?} has no best checkpoint. Name a file.", folder.string());
  return *std::move(best);
}

Search::Search(const TrainerState& trainer, fs::path wanted, CheckpointFinder::Query query)
    : trainer_(trainer), paths_(trainer), wanted_(std::move(wanted)), query_(std::move(query)) {
  if (is_search_word(wanted_)) {
    config_ = trainer.run_config;
    if (!config_.empty() && has_log(config_.parent_path())) run_folder_ = config_.parent_path();
  } else {
    run_folder_ = resolve(wanted_ / "").parent_path();
    config_ = run_folder_ / "config.yaml";
  }
  folders_ = paths_.folders();
  if (!run_folder_.empty()) std::ranges::move(folders_of_run(run_folder_), std::back_inserter(folders_));
}

std::optional<Checkpoint> Search::run() {
  const bool wants_last = wanted_ == "last" || (wanted_ != "best" && query_.to_resume);
  return wants_last ? newest(query_.contents) : best();
}

bool Search::is_of_run(const Checkpoint& checkpoint) const {
  const auto is_its_config = [&](const fs::path& config) { return stands_for(config, config_, 2); };
  if (!is_url(config_) && std::ranges::any_of(checkpoint.origin().configs, is_its_config) &&
      (is_search_word(wanted_) || !paths_.is_beside_log(checkpoint.path().parent_path())))
    return true;
  if (run_folder_.empty()) return false;
  const auto is_its_folder = [&](const fs::path& folder) { return stands_for(folder, run_folder_, 1); };
  return is_within(checkpoint.path(), run_folder_) ||
         (has_log(run_folder_) && !paths_.is_beside_log(checkpoint.path().parent_path()) &&
          std::ranges::any_of(checkpoint.log_dirs(), is_its_folder));
}

std::optional<Checkpoint> Search::newest_of(const Experiment& experiment, bool of_run, Contents contents) {
  CheckpointFinder::Query query = query_;
  query.contents = contents;
  query.to_resume = query.to_resume && wanted_ != "best";
  query.accepts = [&](const Checkpoint& checkpoint) {
    if (of_run && !is_of_run(checkpoint)) return false;
    const Experiment& saved = checkpoint.origin().experiment;
    const Ingredient* other = first_renamed(experiment, saved);
    // A run's config names the file that a word such as "best" had found.
    if (of_run && other != nullptr && other->kind == Ingredient::Kind::Base) other = nullptr;
    // Earlier formats don't tell, and a file of the trained parameters alone needs the others from somewhere.
    const bool tells = checkpoint.format() >= 3 && checkpoint.omitted() == nullptr;
    if (other == nullptr && !of_run && tells && query_.names_whole_experiment)
      other = first_unshared(experiment, saved);
    if (other) other_role_ = other->role;
    return other == nullptr;
  };
  query.may_count = [&](const fs::path& file) {
    if (!of_run) return true;
    return !run_folder_.empty() &&
           (is_within(file, run_folder_) || (has_log(run_folder_) && !paths_.is_beside_log(file.parent_path())));
  };
  return CheckpointFinder(folders_).newest(query);
}

// Only a resume needs the very same data. Anything else prefers it, and makes do with the same model.
std::optional<Checkpoint> Search::newest(Contents contents) {
  Experiment experiment = is_search_word(wanted_) ? trainer_.experiment : Experiment();
  for (;; experiment.pop_back()) {
    // Where no logger has a folder, only the checkpoints can tell that a config is a run's.
    std::optional<Checkpoint> found = config_.empty() ? std::nullopt : newest_of(experiment, /*of_run=*/true, contents);
    if (!found && run_folder_.empty()) found = newest_of(experiment, /*of_run=*/false, contents);
    if (found || query_.to_resume || experiment.empty() || experiment.back().is_model()) return found;
  }
}

// Each change of a ranking saves a file, so the newest knows the best. A run that is under way may replace that
// meanwhile.
std::optional<Checkpoint> Search::best() {
  if (wanted_ == "best" && !paths_.known_best().empty()) return Checkpoint::read(paths_.known_best(), query_.contents);
  // Another run's is not this one's.
  if (wanted_ == "best" && trainer_.fitted != nullptr && trainer_.cursor->total_batches > 0) return std::nullopt;
  for (fs::path missing;;) {
    const std::optional<Checkpoint> latest = newest(Contents::WithoutTensors);
    const fs::path path = latest ? best_named_by(*latest) : "";
    if (path.empty()) return std::nullopt;
    try {
      return Checkpoint::read(path, query_.contents);
    } catch (const Unreadable& error) {
      if (!error.is_missing() || std::exchange(missing, path) == path) throw;
    }
  }
}

fs::path Search::best_named_by(const Checkpoint& newest) const {
  std::vector<KeeperRecord> keepers = newest.origin().keepers;
  // This Trainer may say by which of several values to go.
  const std::vector<CheckpointKeeper::Files> own = paths_.keepers();
  const auto ranks = std::ranges::find_if(own, [](const auto& files) { return !files.monitor.empty(); });
  std::ranges::stable_partition(keepers,
                                [&](const auto& one) { return ranks != own.end() && one.monitor == ranks->monitor; });
  const KeeperRecord* judge = judge_among(keepers);
  if (judge == nullptr || judge->best.empty()) return wanted_ != "best" ? newest.path() : "";
  if (judge->monitor.empty() && newest.origin().is_final) return newest.path();
  if (!newest.has_moved()) return judge->best;
  const fs::path name = judge->best.lexically_relative(judge->folder);
  std::vector<CheckpointFinder::Folder> places = paths_.folders_of(newest);
  if (!run_folder_.empty())
    places.insert(places.begin(), {{.path = run_folder_ / "checkpoints"}, {.path = run_folder_}});
  for (const CheckpointFinder::Folder& folder : places) {
    if (storage_of(folder.path).exists(folder.path / name)) return folder.path / name;
  }
  return judge->best;
}

}  // namespace fulgur::detail
