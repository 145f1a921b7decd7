#pragma once

#include <filesystem>
#include <map>
#include <vector>

#include "loops/trainer_state.h"
#include "runs/finder.h"

namespace fulgur::detail {

/// Works out from a Trainer's callbacks and loggers where its checkpoints are. Only rank 0 has the loggers for that.
class CheckpointPaths {
 public:
  using Folder = CheckpointFinder::Folder;

  explicit CheckpointPaths(const TrainerState& trainer) : trainer_(trainer) {}

  /// What each `CheckpointKeeper` tells, but for those that only save in an emergency. If there are none, one with the
  /// default options stands in.
  std::vector<CheckpointKeeper::Files> keepers() const;
  /// The best file of this Trainer's own fits; empty if there is none.
  std::filesystem::path known_best() const;
  /// All that "last" looks into.
  std::vector<Folder> folders() const;
  /// Those of them in which the run of `checkpoint` has saved, or goes on saving if it is resumed.
  std::vector<Folder> folders_of(const Checkpoint& checkpoint) const;
  /// Where this Trainer saves, given the folder of its run.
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

 private:
  std::vector<CheckpointKeeper::Files> own_keepers() const;
  std::vector<std::filesystem::path> folders_for(const std::filesystem::path& dirpath) const;

  const TrainerState& trainer_;
};

}  // namespace fulgur::detail
