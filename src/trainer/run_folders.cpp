#include "trainer/run_folders.h"

#include <algorithm>
#include <mutex>

#include <fulgur/loggers/folder_logger.h>

#include "base/location.h"
#include "base/messages.h"
#include "callbacks/checkpoint_name.h"
#include "distributed/access.h"
#include "launch/environment.h"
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

struct Sighting {
  fs::path path{};
  std::string revision{};
  std::int64_t saved_at = 0;
};

Sighting newest_below(const std::map<fs::path, std::int64_t>& roots) try {
  std::vector<CheckpointFinder::Folder> folders;
  folders.reserve(roots.size());
  for (const auto& [root, depth] : roots) folders.push_back({.path = root, .depth = depth});
  const auto newest = CheckpointFinder(std::move(folders)).newest(/*to_resume=*/true, Contents::WithoutTensors);
  if (!newest) return {};
  return {newest->path(), storage_of(newest->path()).revision(newest->path()), newest->saved_at()};
} catch (const Error&) {
  return {};  // The run doesn't depend on these files.
}

}  // namespace

std::optional<Checkpoint> RunFolders::open_checkpoint(const fs::path& ckpt_path,
                                                      const std::optional<RestoreOptions>& restore) {
  const bool is_trial = run_.options().fast_dev_run > 0;
  if (ckpt_path.empty() || (is_trial && is_search_word(ckpt_path))) return std::nullopt;
  is_from_last_ = restore && ckpt_path == "last";
  // Two starts of one command must meet also before either has saved anything.
  if (is_from_last_ && restore->position && run_.is_global_zero() && paths_.saves_beside_log()) {
    for (const auto& logger : run_.loggers()) {
      if (const auto versions = folder_of_versions(*logger)) hold_for_task(*versions);
    }
  }
  std::optional<Checkpoint> checkpoint = open(ckpt_path, restore.has_value(), Checkpoint::read);
  if (!restore) return checkpoint;
  if (is_from_last_ && !run_.trainer.hardware.placement.is_one_node()) look_on_other_disks(checkpoint);
  if (!checkpoint) {
    inform("there is no checkpoint to resume from, so training starts afresh.");
    return checkpoint;
  }
  if (run_.is_global_zero()) take_over(*checkpoint, *restore);
  run_.branches_off = from_rank_zero(run_.group(), "choosing a checkpoint", run_.branches_off);
  if (run_.branches_off) run_.saver.protect_earlier_files();
  if (!is_from_last_) run_.saver.protect(checkpoint->path());
  const bool goes_back = run_.branches_off && restore->position;
  inform("resuming from {:?}.{}", checkpoint->path().string(),
         goes_back ? " There are later checkpoints or another run's, so this run branches off, and leaves them and "
                     "their log as they are."
                   : "");
  return checkpoint;
}

Checkpoint RunFolders::open_weights(const fs::path& weights_path) {
  Checkpoint weights = open(weights_path, /*to_resume=*/false, Checkpoint::read_weights).value();
  run_.trainer.weights_file = weights.path();
  if (run_.stage() == Stage::Fit && run_.started_from.empty() && run_.trainer.cursor.total_batches == 0)
    run_.branches_off = true;
  run_.saver.protect(weights.path());
  return weights;
}

std::optional<Checkpoint> RunFolders::open(const fs::path& path, bool to_resume, ReadCheckpoint read) const {
  return same_on_all(run_.group(), [&] { return find(path, to_resume, read); }, read);
}

// The node of rank 0 has a run's files. If another was first in an earlier start, they are there.
void RunFolders::look_on_other_disks(const std::optional<Checkpoint>& chosen) const {
  constexpr std::string_view purpose = "looking for a later checkpoint";
  const std::vector<SourceFile> files = chosen ? chosen->sources() : std::vector<SourceFile>();
  const bool shares_disk = from_rank_zero(run_.group(), purpose, files) == files && chosen;
  const auto roots = from_rank_zero(run_.group(), purpose, paths_.roots());
  const bool looks = run_.local_rank() == 0 && !run_.is_global_zero() && !shares_disk;
  const std::vector<Sighting> all = to_rank_zero(run_.group(), purpose, looks ? newest_below(roots) : Sighting());
  for (std::size_t rank = 1; rank < all.size(); ++rank) {
    const auto& [path, revision, saved_at] = all[rank];
    if (saved_at <= (chosen ? chosen->saved_at() : 0) || storage_of(path).revision(path) == revision) continue;
    return warn(
        "rank {} has {:?} on its node, which is later than any checkpoint on that of rank 0. To go on from there, make "
        "that node the first.",
        rank, path.string());
  }
}

std::optional<Checkpoint> RunFolders::find(const fs::path& path, bool to_resume, ReadCheckpoint read) const {
  if (!is_search_word(path)) return read(path, Contents::All);
  std::optional<Checkpoint> checkpoint = paths_.search(path, to_resume, Contents::All);
  require(
      checkpoint || path == "last",
      R"(Trainer: the path is "best", but the ModelCheckpoint has saved nothing that it could rank. Call fit first, or give a file's path.)");
  require(checkpoint || to_resume,
          R"(Trainer: the path is "last", but there is no checkpoint. Call fit first, or give a file's path.)");
  return checkpoint;
}

void RunFolders::take_over(const Checkpoint& checkpoint, const RestoreOptions& restore) {
  std::vector<CheckpointFinder::Folder> folders;
  checkpoint.restoring([&] {
    run_.branches_off = !restore.position || paths_.must_branch(checkpoint, is_from_last_);
    folders = paths_.folders_of(checkpoint);
  });
  if (run_.branches_off || run_.options().fast_dev_run > 0) return;
  for (const CheckpointFinder::Folder& folder : folders) {
    if (!folder.accepts && storage_of(folder.path).exists(folder.path)) take(folder);
  }
}

void RunFolders::take(const CheckpointFinder::Folder& folder) {
  if (array_task() && !paths_.is_beside_log(folder.path)) return hold_for_task(folder.path);
  hold(folder.path, Sharing::Exclusive);
  own_.push_back(folder);
}

void RunFolders::hold_for_task(const fs::path& folder) {
  const std::optional<std::int64_t> task = array_task();
  hold(folder, task ? Sharing::Shared : Sharing::Exclusive);
  if (task) hold(folder / text(".task_{}", *task), Sharing::Exclusive);
}

void RunFolders::lock() {
  if (!run_.is_global_zero() || run_.options().fast_dev_run > 0) return;
  for (const auto& logger : run_.loggers()) {
    if (!logger->log_dir()) continue;
    set_evaluating(*logger, run_.stage() != Stage::Fit);
    const std::shared_ptr<void> lock = lock_of(*logger, [&] {
      if (run_.stage() != Stage::Fit && !try_to_hold(*logger->log_dir(), Sharing::Exclusive)) step_aside(*logger);
      return hold(*logger->log_dir(), Sharing::Exclusive);
    });
    locks_[real_name(*logger->log_dir())] = lock;
    own_.push_back({.path = *logger->log_dir()});
  }
  if (run_.stage() != Stage::Fit) return;
  for (const CheckpointFinder::Folder& folder : paths_.destinations(run_.log_dir())) {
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
  const bool saves = run_.options().enable_checkpointing && run_.options().fast_dev_run == 0;
  const fs::path path = saves ? save_for_signal() : "";
  pass_safe_point();
  if (saves && is_name_for_signal(path)) run_.saver.set_stopgap(path);
}

void RunFolders::tidy(const Checkpoint* resumed) {
  if (run_.options().fast_dev_run > 0) return;
  if (resumed && is_from_last_ && is_name_for_signal(resumed->path())) run_.saver.set_stopgap(resumed->path());
  if (!run_.is_global_zero()) return;
  for (const CheckpointFinder::Folder& folder : own_) remove_files(partial_files(folder), folder.path);
  if (!is_from_last_) return;
  // An earlier start may have died before its first checkpoint, in a folder that no run goes on in. A task of an
  // array can't tell, since other tasks may be saving there from machines whose locks it doesn't see.
  for (const auto& logger : run_.loggers()) {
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
      run_.consensus.request_save(std::move(missing));
  });
}

}  // namespace fulgur::detail
