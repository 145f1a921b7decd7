#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include <fulgur/callbacks/model_checkpoint.h>

#include "checkpoint/finder.h"
#include "loops/trainer_state.h"

namespace fulgur::detail {

/// Whether `ckpt_path` is "last" or "best" rather than a file's name.
inline bool is_search_word(const std::filesystem::path& ckpt_path) {
  return ckpt_path == "last" || ckpt_path == "best";
}

/// Works out from a Trainer's callbacks and loggers where its checkpoints are. Only rank 0 has the loggers for that.
class CheckpointPaths {
 public:
  using Folder = CheckpointFinder::Folder;

  explicit CheckpointPaths(const TrainerState& trainer);

  /// Reads the checkpoint that such a word means, if there is one.
  std::optional<Checkpoint> search(const std::filesystem::path& word, bool to_resume, Contents contents) const;
  /// The best file of this Trainer's own fits; empty if there is none.
  std::filesystem::path known_best() const { return ranking_callback().best_model_path(); }
  /// All that "last" looks into.
  std::vector<Folder> folders() const;
  /// Those of them in which the run of `checkpoint` has saved, or goes on saving if it is resumed.
  std::vector<Folder> folders_of(const Checkpoint& checkpoint) const;
  /// Where this Trainer's `ModelCheckpoint`s save, given the folder of its run.
  std::vector<Folder> destinations(const std::filesystem::path& log_dir) const;
  /// Whether going on from `checkpoint` would replace or delete what it knows nothing of: what its run has saved since,
  /// or the files of another run.
  bool must_branch(const Checkpoint& checkpoint, bool is_newest) const;
  /// Whether checkpoints go into the logger's folder, rather than all into `dirpath`s.
  bool saves_beside_log() const;
  /// Whether `folder` is in that of one run's log.
  bool is_beside_log(const std::filesystem::path& folder) const;
  /// Folders below which "last" would look on another machine's disk, and how many levels deep.
  std::map<std::filesystem::path, std::int64_t> roots() const;
  /// Collective. Requests a full checkpoint where "last" will find it, and returns its path.
  std::filesystem::path save_for_signal(Context& context) const;

 private:
  const ModelCheckpoint& ranking_callback() const;
  std::optional<Checkpoint> best(Contents contents) const;
  std::filesystem::path best_named_by(const Checkpoint& newest) const;
  std::vector<std::filesystem::path> folders_for(const std::filesystem::path& dirpath) const;

  const TrainerState& trainer_;
  /// The Trainer's, or else one with the default options that stands in for them.
  std::vector<std::shared_ptr<ModelCheckpoint>> callbacks_;
  bool has_own_ = true;
};

}  // namespace fulgur::detail
