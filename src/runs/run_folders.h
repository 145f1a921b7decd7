#pragma once

#include <map>
#include <memory>

#include <fulgur/core/restore_options.h>

#include "checkpoint/same_on_all.h"
#include "core/features.h"
#include "loops/run_files.h"
#include "loops/user_code.h"
#include "parallel/consensus.h"
#include "runs/search.h"
#include "storage/storage.h"

namespace fulgur::detail {

/// One call's dealings with the runs on disk: finding its checkpoint, telling whether it continues that run, keeping
/// other runs out for as long as this lives, and saving what no callback does.
///
/// A log's folder has one writer. Runs that start afresh may share a folder for checkpoints, since each touches only
/// the files that it has made. A resumed run takes over files, and so needs that folder to itself. The tasks
/// of a job array each find only their own files, and so may share one all the same.
class RunFolders final : public RunFiles {
 public:
  /// It settles `lineage`.
  RunFolders(Context& context, TrainerState& trainer, Lineage& lineage, ModuleBase& model, DataModuleBase& data,
             const UserCode& user, Saver& saver, Consensus& consensus)
      : context_(context),
        trainer_(trainer),
        lineage_(lineage),
        model_(model),
        data_(data),
        user_(user),
        saver_(saver),
        consensus_(consensus) {}

  /// Collective. Reads the file, run folder or search word `ckpt_path`; nothing if the call starts afresh. With
  /// `restore`, a fit is to resume from it, and the lineage says whether that makes it a branch.
  std::optional<Checkpoint> open_checkpoint(const std::filesystem::path& ckpt_path,
                                            const std::filesystem::path& weights_path,
                                            const std::optional<RestoreOptions>& restore);
  /// Collective. The same for `weights_path`.
  Checkpoint open_weights(const std::filesystem::path& weights_path, bool strict);
  /// Collective, once the data is there. Throws if the files have changed under their names since `start` was saved,
  /// and says what the call starts from. That may be null.
  void confirm(const Checkpoint* start, const RestoreOptions& restore, bool strict);

  void lock() override;
  void tidy(const Checkpoint* resumed) override;
  void save_branch_point(const std::function<void()>& pass_safe_point) override;
  std::filesystem::path save_for_signal() override;
  void save_final_weights(std::int64_t weights_id) override;
  void drop_interruption() override;

 private:
  std::optional<Checkpoint> open(const std::filesystem::path& path, bool to_resume, ReadCheckpoint read);
  std::optional<Checkpoint> search(const std::filesystem::path& wanted, const CheckpointFinder::Query& query);
  void check_same_model(const Checkpoint& checkpoint, bool refuses) const;
  void branch_off();
  /// Runs `code`, which takes locks: now, or for a solver in `lock`.
  void lock_in_time(std::function<void()> code);
  void check_is_still_last(const std::filesystem::path& wanted, const std::optional<Checkpoint>& found);
  void hold_experiment(const std::filesystem::path& versions);
  void hold_experiment_beside_logs();
  /// Collective. Sets what the checkpoints of this fit say about their run.
  void begin_record(const Checkpoint* resumed);
  /// Collective. Warns if one has a later checkpoint than `chosen`.
  void look_on_other_disks(const std::optional<Checkpoint>& chosen) const;
  /// A run goes on in the folder in which it was found, wherever that was before. Returns false for a copy that the
  /// call names only by one of its files, which can't go on there, and must not in the original.
  bool follow_log(Checkpoint& checkpoint);
  void take_over(Checkpoint& checkpoint, const RestoreOptions& restore);
  /// For a resumed run to save into.
  void take(const CheckpointFinder::Folder& folder);
  /// Keeps all other runs out, except the other tasks of a job array.
  void hold_for_task(const std::filesystem::path& folder);
  std::shared_ptr<void> try_to_hold(const std::filesystem::path& folder, Sharing sharing);
  std::shared_ptr<void> hold(const std::filesystem::path& folder, Sharing sharing);

  Context& context_;
  TrainerState& trainer_;
  Lineage& lineage_;
  ModuleBase& model_;
  DataModuleBase& data_;
  const UserCode& user_;
  Saver& saver_;
  Consensus& consensus_;
  const bool is_trial_ = is_left_out(Feature::Checkpoints, trainer_.options);
  CheckpointPaths paths_{trainer_};
  /// Whether it resumes from a run's latest checkpoint, and whether it has asked for that by the word.
  bool is_from_last_ = false;
  bool is_by_word_ = false;
  /// What the call is made from besides its module and data.
  Experiment callers_files_;
  /// See `Search::other_role` and `Search::run_folder`.
  std::string other_role_;
  std::filesystem::path named_run_;
  std::vector<std::function<void()>> later_locks_;
  /// By the folder's real name.
  std::map<std::filesystem::path, std::shared_ptr<void>> locks_;
  /// Those that no other run can be writing to.
  std::vector<CheckpointFinder::Folder> own_;
};

}  // namespace fulgur::detail
