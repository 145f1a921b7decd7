#include "runs/run_folders.h"

#include <algorithm>
#include <mutex>

#include <fulgur/loggers/folder_logger.h>

#include "base/location.h"
#include "base/messages.h"
#include "checkpoint/compose.h"
#include "distributed/access.h"
#include "launch/environment.h"
#include "runs/experiment.h"
#include "runs/file_names.h"
#include "storage/storage.h"

namespace fulgur::detail {
namespace {

namespace fs = std::filesystem;

/// Trainers that take turns in one process may share a logger, which is then still the one writer of its folder.
std::shared_ptr<void> lock_of(const Logger& logger, const std::function<std::shared_ptr<void>()>& take) {
  static std::mutex mutex;
  static std::map<const Logger*, std::weak_ptr<void>> in_use;
  const std::scoped_lock guard(mutex);
  std::erase_if(in_use, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<void> lock = in_use[&logger].lock();
  if (!lock) in_use[&logger] = lock = take();
  return lock;
}

fs::path real_name(const fs::path& folder) {
  return ((is_url(folder) ? folder : fs::weakly_canonical(folder)) / "").parent_path();
}

std::vector<fs::path> partial_files(const CheckpointFinder::Folder& folder) {
  const Storage& storage = storage_of(folder.path);
  std::vector<fs::path> files = storage.list(folder.path, folder.depth);
  std::erase_if(files, [&](const fs::path& file) { return !storage.is_unfinished(file); });
  return files;
}

std::string with_this(const std::string& role) { return role.empty() ? "" : text(" with this {}", role); }

struct Sighting {
  fs::path path{};
  std::string revision{};
  std::int64_t saved_at = 0;
};

Sighting newest_below(const std::map<fs::path, std::int64_t>& roots) try {
  std::vector<CheckpointFinder::Folder> folders;
  folders.reserve(roots.size());
  for (const auto& [root, depth] : roots) folders.push_back({.path = root, .depth = depth});
  const auto newest =
      CheckpointFinder(std::move(folders)).newest({.to_resume = true, .contents = Contents::WithoutTensors});
  if (!newest) return {};
  return {newest->path(), storage_of(newest->path()).revision(newest->path()), newest->saved_at()};
} catch (const Error&) {
  return {};  // The run doesn't depend on these files.
}

}  // namespace

std::optional<Checkpoint> RunFolders::open_checkpoint(const fs::path& ckpt_path, const fs::path& weights_path,
                                                      const std::optional<RestoreOptions>& restore) {
  callers_files_ = trainer_.hosts_files;
  if (restore && !weights_path.empty())
    callers_files_.push_back(Ingredient::named("weights_path", weights_path, Ingredient::Kind::Base));
  trainer_.experiment = experiment_of(model_, data_, /*reads_data=*/false);
  std::ranges::copy(callers_files_, std::back_inserter(trainer_.experiment));
  if (ckpt_path.empty() || (is_trial_ && is_search_word(ckpt_path))) return std::nullopt;
  is_by_word_ = restore && ckpt_path == "last";
  is_from_last_ = is_by_word_ || (restore && from_rank_zero(context_.group(), "choosing a checkpoint",
                                                            context_.is_global_zero() && is_run_folder(ckpt_path)));
  if (is_by_word_ && restore->position) hold_experiment_beside_logs();
  std::optional<Checkpoint> checkpoint = open(ckpt_path, restore.has_value(), Checkpoint::read);
  if (!restore) return checkpoint;
  if (trainer_.serves_solver && is_from_last_) check_is_still_last(ckpt_path, checkpoint);
  if (is_from_last_ && !trainer_.hardware.placement.is_one_node()) look_on_other_disks(checkpoint);
  if (!checkpoint) {
    other_role_ = from_rank_zero(context_.group(), "choosing a checkpoint", other_role_);
    inform("there is no checkpoint to resume from{}, so training starts afresh.", with_this(other_role_));
    if (!other_role_.empty()) branch_off();
    return checkpoint;
  }
  if (context_.is_global_zero()) take_over(*checkpoint, *restore);
  if (from_rank_zero(context_.group(), "choosing a checkpoint", lineage_.is_branch)) branch_off();
  if (!is_from_last_) saver_.protect(checkpoint->path());
  return checkpoint;
}

// Two starts of one command must meet also before either has saved anything.
void RunFolders::hold_experiment_beside_logs() {
  if (!context_.is_global_zero() || !paths_.saves_beside_log()) return;
  for (const auto& logger : context_.loggers()) {
    if (const auto versions = folder_of_versions(*logger)) lock_in_time([=, this] { hold_experiment(*versions); });
  }
}

Checkpoint RunFolders::open_weights(const fs::path& weights_path, bool strict) {
  Checkpoint weights = open(weights_path, /*to_resume=*/false, Checkpoint::read_weights).value();
  check_same_model(weights, /*refuses=*/strict && context_.stage() != Stage::Fit);
  inform("loading the weights of {}.", weights.description());
  trainer_.weights_file = weights.path();
  if (context_.stage() == Stage::Fit && lineage_.checkpoint.empty() && trainer_.cursor->total_batches == 0)
    lineage_.is_branch = true;
  saver_.protect(weights.path());
  return weights;
}

void RunFolders::check_same_model(const Checkpoint& checkpoint, bool refuses) const {
  const Ingredient* changed = first_changed(trainer_.experiment, checkpoint.origin().experiment);
  if (changed == nullptr || !changed->is_model()) return;
  const std::string problem = text("the file of {} has other ops or shapes than when {:?} was saved.", changed->role,
                                   checkpoint.path().string());
  require(!refuses, "Trainer: {} Put the earlier file back, or give the new one another name.", problem);
  warn("{}", problem);
}

void RunFolders::confirm(const Checkpoint* start, const RestoreOptions& restore, bool strict) {
  Experiment& experiment = trainer_.experiment;
  if (context_.stage() == Stage::Fit) {
    // One rank reads for each machine.
    const Experiment own = context_.local_rank() == 0 ? experiment_of(model_, data_, /*reads_data=*/true) : experiment;
    const std::vector<Experiment> all = from_all(context_.group(), "comparing the data", own);
    for (std::size_t rank = 0; rank < all.size(); ++rank) {
      const Ingredient* changed = first_changed(all[rank], all.front());
      require(changed == nullptr || (!changed->is_model() && !trainer_.options.use_distributed_sampler),
              "Trainer: the file of {} is another on rank {} than on rank 0. Give all nodes the same one.",
              changed ? changed->role : "", rank);
    }
    experiment = all.front();
    std::ranges::copy(callers_files_, std::back_inserter(experiment));
  }
  if (start == nullptr) return;
  check_same_model(*start, /*refuses=*/strict || is_by_word_);
  if (context_.stage() != Stage::Fit) return inform("loading {}.", start->description());

  const Experiment& saved = start->origin().experiment;
  const Ingredient* other = first_changed(experiment, saved);
  if (other != nullptr && is_by_word_ && restore.position) {
    fail(
        "Trainer: {}{} has changed since {:?} was saved. Put it back to resume that run. To go on with the new one in "
        "a new run, give that checkpoint as ckpt_path; to start afresh, leave ckpt_path out.",
        other->kind == Ingredient::Kind::Setting ? "" : "the content of ", other->role, start->path().string());
  }
  if (other == nullptr) other = first_renamed(experiment, saved);
  if (other != nullptr && other->kind == Ingredient::Kind::Base) other = nullptr;
  const std::string why = other ? text("Its run differs in {}", other->role)
                                : "It is a copy, or there are later checkpoints or another run's";
  if (other) branch_off();
  if (!lineage_.is_branch) carry_over(saved, experiment);
  inform("resuming from {}.{}", start->description(),
         lineage_.is_branch && restore.position
             ? text(" {}, so this run branches off, and leaves those files and their log as they are.", why)
             : "");
}

void RunFolders::branch_off() {
  lineage_.is_branch = true;
  saver_.protect_earlier_files();
}

std::optional<Checkpoint> RunFolders::open(const fs::path& path, bool to_resume, ReadCheckpoint read) {
  CheckpointFinder::Query query{.to_resume = to_resume, .names_whole_experiment = to_resume};
  const auto find = [&]() -> std::optional<Checkpoint> {
    return is_search_word(path) || is_run_folder(path) ? search(path, query) : read(path, Contents::All);
  };
  while (true) {
    try {
      return same_on_all(context_.group(), find, read);
    } catch (const DamagedPart& damage) {
      if (!query.damaged.emplace(damage.path, damage.what()).second) throw;
    }
  }
}

std::optional<Checkpoint> RunFolders::search(const fs::path& wanted, const CheckpointFinder::Query& query) {
  Search search(trainer_, wanted, query);
  std::optional<Checkpoint> checkpoint = search.run();
  other_role_ = search.other_role();
  named_run_ = search.run_folder();
  if (checkpoint || (query.to_resume && wanted == "last")) return checkpoint;
  const std::string of_run =
      search.run_folder().empty() ? "" : text(" of the run in {:?}", search.run_folder().string());
  const std::string with = with_this(other_role_);
  require(is_search_word(wanted), "Trainer: there is no checkpoint{}. Name another run, or a file.", of_run);
  require(wanted == "last",
          R"(Trainer: the path is "best", but the ModelCheckpoint{} has saved nothing that it could rank{}. Call fit )"
          "first, or give a file's path.",
          of_run, with);
  fail(R"(Trainer: the path is "last", but there is no checkpoint{}{}. Call fit first, or give a file's path.)", of_run,
       with);
}

// The node of rank 0 has a run's files. If another was first in an earlier start, they are there.
void RunFolders::look_on_other_disks(const std::optional<Checkpoint>& chosen) const {
  constexpr std::string_view purpose = "looking for a later checkpoint";
  const std::vector<SourceFile> files = chosen ? chosen->sources() : std::vector<SourceFile>();
  const bool shares_disk = from_rank_zero(context_.group(), purpose, files) == files && chosen;
  const auto roots = from_rank_zero(context_.group(), purpose, paths_.roots());
  const bool looks = context_.local_rank() == 0 && !context_.is_global_zero() && !shares_disk;
  const std::vector<Sighting> all = to_rank_zero(context_.group(), purpose, looks ? newest_below(roots) : Sighting());
  for (std::size_t rank = 1; rank < all.size(); ++rank) {
    const auto& [path, revision, saved_at] = all[rank];
    if (saved_at <= (chosen ? chosen->saved_at() : 0) || storage_of(path).revision(path) == revision) continue;
    return warn(
        "rank {} has {:?} on its node, which is later than any checkpoint on that of rank 0. To go on from there, make "
        "that node the first.",
        rank, path.string());
  }
}

bool RunFolders::follow_log(Checkpoint& checkpoint) {
  const fs::path found = checkpoint.path().parent_path().parent_path();
  if (checkpoint.path().parent_path().filename() != "checkpoints" || !has_log(found)) return true;
  const std::vector<SaveRequest> saved = checkpoint.companions();
  const auto as_saved = std::ranges::find_if(
      saved, [&](const SaveRequest& file) { return file.path.filename() == checkpoint.path().filename(); });
  if (as_saved == saved.end()) return true;
  if (found != named_run_ && !paths_.is_beside_log(found / "checkpoints")) return !checkpoint.has_moved();
  checkpoint.move_run(as_saved->path.parent_path().parent_path(), found);
  const State states = checkpoint.logger_states();
  for (const auto& [key, logger] : with_keys(context_.loggers())) {
    const State* folder = states.find(key) ? states.at(key).find("folder") : nullptr;
    if (folder != nullptr && folder->as<fs::path>() == found) look_first_into(*logger, found);
  }
  return true;
}

void RunFolders::take_over(Checkpoint& checkpoint, const RestoreOptions& restore) {
  std::vector<CheckpointFinder::Folder> folders;
  checkpoint.restoring([&] {
    lineage_.is_branch = !restore.position || !follow_log(checkpoint) || paths_.must_branch(checkpoint, is_from_last_);
    folders = paths_.folders_of(checkpoint);
  });
  if (lineage_.is_branch || is_trial_) return;
  for (const CheckpointFinder::Folder& folder : folders) {
    if (!folder.accepts && storage_of(folder.path).exists(folder.path)) lock_in_time([=, this] { take(folder); });
  }
}

void RunFolders::lock_in_time(std::function<void()> code) {
  trainer_.serves_solver ? later_locks_.push_back(std::move(code)) : code();
}

// Until it has the locks, another process may go on with the run.
void RunFolders::check_is_still_last(const fs::path& wanted, const std::optional<Checkpoint>& found) {
  later_locks_.emplace_back([this, wanted, saved_at = next_save_time(found ? found->saved_at() : 0),
                             experiment = trainer_.experiment] {
    const ScopedValue as_then(trainer_.experiment, experiment);
    const CheckpointFinder::Query query{
        .to_resume = true, .contents = Contents::WithoutTensors, .names_whole_experiment = true};
    const std::optional<Checkpoint> newest = Search(trainer_, wanted, query).run();
    if (!newest || newest->saved_at() < saved_at) return;
    fail("Trainer: another process has saved {} since this trainer was created. Create it again, to go on from there.",
         newest->description());
  });
}

void RunFolders::take(const CheckpointFinder::Folder& folder) {
  if (array_task() && !paths_.is_beside_log(folder.path)) return hold_for_task(folder.path);
  hold(folder.path, Sharing::Exclusive);
  own_.push_back(folder);
}

// Other experiments may go on beside this one, each in a folder of its own.
void RunFolders::hold_experiment(const fs::path& versions) {
  const Experiment& experiment = trainer_.experiment;
  if (experiment.empty()) return hold_for_task(versions);
  hold(versions, Sharing::Shared);
  const fs::path own =
      versions / text(".experiment_{:08x}_{}", checksum_of_names(experiment), array_task().value_or(0));
  require(
      try_to_hold(own, Sharing::Exclusive) != nullptr,
      "Trainer: another run is writing to {:?}, with the same model and data. Wait until it has ended, or give this "
      "one a folder of its own.",
      versions.string());
}

void RunFolders::hold_for_task(const fs::path& folder) {
  const std::optional<std::int64_t> task = array_task();
  hold(folder, task ? Sharing::Shared : Sharing::Exclusive);
  if (task) hold(folder / text(".task_{}", *task), Sharing::Exclusive);
}

void RunFolders::lock() {
  if (!context_.is_global_zero() || is_trial_) return;
  for (const auto& take_locks : std::exchange(later_locks_, {})) take_locks();
  for (const auto& logger : context_.loggers()) {
    if (!logger->log_dir()) continue;
    set_evaluating(*logger, context_.stage() != Stage::Fit);
    const std::shared_ptr<void> lock = lock_of(*logger, [&] {
      if (context_.stage() != Stage::Fit && !try_to_hold(*logger->log_dir(), Sharing::Exclusive)) step_aside(*logger);
      return hold(*logger->log_dir(), Sharing::Exclusive);
    });
    locks_[real_name(*logger->log_dir())] = lock;
    own_.push_back({.path = *logger->log_dir()});
  }
  if (context_.stage() != Stage::Fit) return;
  for (const CheckpointFinder::Folder& folder : paths_.destinations(context_.log_dir())) {
    if (is_from_last_) {
      take(folder);
    } else {
      hold(folder.path, Sharing::Shared);
    }
  }
}

std::shared_ptr<void> RunFolders::try_to_hold(const fs::path& folder, Sharing sharing) {
  std::shared_ptr<void>& lock = locks_[real_name(folder)];
  if (!lock) lock = storage_of(folder).lock(folder, sharing);
  return lock;
}

std::shared_ptr<void> RunFolders::hold(const fs::path& folder, Sharing sharing) {
  std::shared_ptr<void> lock = try_to_hold(folder, sharing);
  require(lock != nullptr,
          "Trainer: another run is writing to {:?}. Wait until it has ended, or give this one a folder of its own.",
          folder.string());
  return lock;
}

void RunFolders::save_branch_point(const std::function<void()>& pass_safe_point) {
  const bool saves = trainer_.options.enable_checkpointing && !is_trial_;
  const fs::path path = saves ? save_for_signal() : "";
  pass_safe_point();
  if (is_name_for_signal(path)) saver_.set_stopgap(path);
}

fs::path RunFolders::save_for_signal() {
  if (!context_.weights_are_sound()) return {};
  for (const auto& [key, keeper] : trainer_.keepers()) {
    if (const auto files = keeper->files(); files.keeps_last && !files.saved.weights_only)
      return keeper->request_last(context_);
  }
  const CheckpointKeeper::Files first = paths_.keepers().front();
  fs::path path = free_name(context_, first.folder_in(context_.log_dir()), signal_stem,
                            lineage_.is_branch ? "" : lineage_.checkpoint);
  context_.request_collective_checkpoint({.path = path, .trained_only = first.saved.trained_only});
  return path;
}

void RunFolders::save_final_weights(std::int64_t weights_id) {
  if (is_trial_) return;
  const std::vector<CheckpointKeeper::Files> keepers = paths_.keepers();
  const auto has_them = [&](const auto& file) {
    return file.second == weights_id && !is_name_for_signal(file.first) &&
           std::ranges::any_of(
               keepers, [&](const auto& files) { return is_within(file.first, files.folder_in(context_.log_dir())); });
  };
  if (from_rank_zero(context_.group(), "ending a fit", std::ranges::any_of(trainer_.latest_files, has_them))) {
    if (!trainer_.latest_files.contains(trainer_.final_file)) trainer_.final_file.clear();
    return;
  }
  for (const auto& [key, keeper] : trainer_.keepers()) {
    if (!keeper->files().keeps_last) continue;
    trainer_.final_file = keeper->request_last(context_);
    return;
  }
  if (!trainer_.options.enable_checkpointing) return;
  const auto whole = std::ranges::find_if(keepers, [](const auto& files) { return !files.saved.weights_only; });
  const CheckpointKeeper::Files& like = whole == keepers.end() ? keepers.front() : *whole;
  trainer_.final_file = free_name(context_, like.folder_in(context_.log_dir()), "last", trainer_.final_file);
  const bool is_past_its_epoch = trainer_.cursor->next == Cursor::Next::EpochStart && trainer_.cursor->epoch > 0;
  saver_.request(
      {{.path = trainer_.final_file, .trained_only = like.saved.trained_only, .weights_only = like.saved.weights_only},
       trainer_.cursor->epoch - (is_past_its_epoch ? 1 : 0),
       /*is_final=*/true});
}

void RunFolders::drop_interruption() {
  if (is_name_for_signal(saver_.stopgap())) saver_.drop_stopgap();
}

void RunFolders::begin_record(const Checkpoint* resumed) {
  trainer_.origin.experiment = trainer_.experiment;
  trainer_.origin.is_after_end = false;
  trainer_.origin.splits = latest_split_seeds();
  for (const auto& [samples, seed] : user_.splits()) trainer_.origin.splits[samples] = seed;
  trainer_.origin.meaning = data_.describes_weights() ? key_of_data_module(data_) : "";
  if (resumed != nullptr || lineage_.is_branch) {
    const bool continues = resumed != nullptr && !lineage_.is_branch;
    trainer_.origin.configs = continues ? resumed->origin().configs : std::vector<fs::path>();
    trainer_.final_file = continues && resumed->origin().is_final ? resumed->path() : "";
    trainer_.latest_files.clear();
    if (continues) trainer_.latest_files[resumed->path()] = resumed->origin().weights_id;
  }
  // The same command must find this run next time, whichever run's config it has.
  if (is_by_word_ && !trainer_.run_config.empty()) trainer_.add_config(trainer_.run_config);
  const bool has_stopgap = resumed != nullptr && is_from_last_ && is_name_for_signal(resumed->path());
  // A callback's own `last.ckpt` is none of this class's business.
  const bool is_kept = std::ranges::any_of(paths_.keepers(), &CheckpointKeeper::Files::keeps_last);
  if (has_stopgap) saver_.set_stopgap(resumed->path());
  if (!has_stopgap && (resumed != nullptr || !is_kept)) saver_.set_stopgap(trainer_.final_file);
}

void RunFolders::tidy(const Checkpoint* resumed) {
  if (is_trial_) return;
  begin_record(resumed);
  if (!context_.is_global_zero()) return;
  for (const CheckpointFinder::Folder& folder : own_) remove_files(partial_files(folder), folder.path);
  if (!is_from_last_) return;
  // An earlier start may have died before its first checkpoint, in a folder that no run goes on in. A task of an
  // array can't tell, since other tasks may be saving there from machines whose locks it doesn't see.
  for (const auto& logger : context_.loggers()) {
    if (array_task()) break;
    for (const fs::path& folder : logger->earlier_log_dirs()) {
      const std::vector<fs::path> files = partial_files({.path = folder, .depth = 1});
      if (const auto is_unused = files.empty() ? nullptr : storage_of(folder).lock(folder, Sharing::Exclusive))
        remove_files(files);
    }
  }
  if (!resumed) return;
  resumed->restoring([&] {
    for (SaveRequest& missing : CheckpointFinder(paths_.folders()).finish_saving(*resumed))
      consensus_.request_save(std::move(missing));
  });
}

}  // namespace fulgur::detail
