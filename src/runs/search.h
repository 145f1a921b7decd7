// What "last", "best" and the folder of a run stand for.
#pragma once

#include "runs/checkpoint_paths.h"

namespace fulgur::detail {

inline bool is_search_word(const std::filesystem::path& ckpt_path) {
  return ckpt_path == "last" || ckpt_path == "best";
}

/// Whether a logger has written into `folder`.
bool has_log(const std::filesystem::path& folder);
/// Whether `path` is the folder of a run, or one that has checkpoints.
bool is_run_folder(const std::filesystem::path& path);

/// What the folder of a run stands for outside of any Trainer. Throws if it has no checkpoint.
Checkpoint best_of_run(const std::filesystem::path& folder, Contents contents);

/// One search, among the runs of the Trainer's `experiment`, and of its `run_config` if that is a run's.
class Search {
 public:
  /// `wanted` is one of the words, or a run's folder. That means "last" in a query `to_resume`, and otherwise "best".
  Search(const TrainerState& trainer, std::filesystem::path wanted, CheckpointFinder::Query query);

  /// Reads that checkpoint, if there is one.
  std::optional<Checkpoint> run();

  /// Afterwards: the role in which the runs that it has passed over have another file. Empty if there were none.
  const std::string& other_role() const { return other_role_; }
  /// The folder of the run that it was bound to; empty if none.
  const std::filesystem::path& run_folder() const { return run_folder_; }

 private:
  std::optional<Checkpoint> newest(Contents contents);
  std::optional<Checkpoint> newest_of(const Experiment& experiment, bool of_run, Contents contents);
  bool is_of_run(const Checkpoint& checkpoint) const;
  std::optional<Checkpoint> best();
  std::filesystem::path best_named_by(const Checkpoint& newest) const;

  const TrainerState& trainer_;
  CheckpointPaths paths_;
  std::filesystem::path wanted_;
  CheckpointFinder::Query query_;
  std::filesystem::path config_;
  std::filesystem::path run_folder_;
  std::vector<CheckpointFinder::Folder> folders_;
  std::string other_role_;
};

}  // namespace fulgur::detail
