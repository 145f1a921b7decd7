#pragma once

#include <map>
#include <memory>

#include <fulgur/core/restore_options.h>

#include "base/folder_lock.h"
#include "checkpoint/same_on_all.h"
#include "loops/run.h"
#include "loops/run_files.h"
#include "trainer/checkpoint_paths.h"

namespace fulgur::detail {

/// The folders of one call: finding its checkpoint in them, and keeping other runs out for as long as this lives.
///
/// A log's folder has one writer. Runs that start afresh may share a folder for checkpoints, since each touches only
/// the files that it has made. A resumed run takes over files, and so needs that folder to itself. The tasks
/// of a job array each find only their own files, and so may share one all the same.
class RunFolders final : public RunFiles {
 public:
  explicit RunFolders(Run& run) : run_(run), paths_(run.trainer) {}

  /// Collective. Reads the file or search word `ckpt_path`; nothing if the call starts afresh. With `restore`, a fit is
  /// to resume from it, and the run learns whether that makes it a branch.
  std::optional<Checkpoint> open_checkpoint(const std::filesystem::path& ckpt_path,
                                            const std::optional<RestoreOptions>& restore);
  /// Collective. The same for `weights_path`.
  Checkpoint open_weights(const std::filesystem::path& weights_path);

  void lock() override;
  void tidy(const Checkpoint* resumed) override;
  void save_branch_point(const std::function<void()>& pass_safe_point) override;
  std::filesystem::path save_for_signal() override { return paths_.save_for_signal(run_); }

 private:
  std::optional<Checkpoint> open(const std::filesystem::path& path, bool to_resume, ReadCheckpoint read) const;
  std::optional<Checkpoint> find(const std::filesystem::path& path, bool to_resume, ReadCheckpoint read) const;
  /// Collective. Warns if one has a later checkpoint than `chosen`.
  void look_on_other_disks(const std::optional<Checkpoint>& chosen) const;
  void take_over(const Checkpoint& checkpoint, const RestoreOptions& restore);
  /// For a resumed run to save into.
  void take(const CheckpointFinder::Folder& folder);
  /// Keeps all other runs out, except the other tasks of a job array.
  void hold_for_task(const std::filesystem::path& folder);
  std::shared_ptr<void> try_to_hold(const std::filesystem::path& folder, Sharing sharing);
  std::shared_ptr<void> hold(const std::filesystem::path& folder, Sharing sharing);

  Run& run_;
  CheckpointPaths paths_;
  bool is_from_last_ = false;
  /// By the folder's real name.
  std::map<std::filesystem::path, std::shared_ptr<void>> locks_;
  /// Those that no other run can be writing to.
  std::vector<CheckpointFinder::Folder> own_;
};

}  // namespace fulgur::detail
