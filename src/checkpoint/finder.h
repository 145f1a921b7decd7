#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "checkpoint/checkpoint.h"

namespace fulgur::detail {

/// Searches the places where a Trainer saves checkpoints.
class CheckpointFinder {
 public:
  struct Folder {
    std::filesystem::path path;
    /// How many levels of folders its files' names may have.
    std::int64_t depth = 0;
  };

  CheckpointFinder(std::vector<Folder> folders, std::vector<std::filesystem::path> single_files)
      : folders_(std::move(folders)), single_files_(std::move(single_files)) {}

  /// The latest that is whole. A damaged one is passed over with a warning.
  std::optional<Checkpoint> newest(bool to_resume) const;

  /// The run may have died between the files of one save, or before it deleted those that they replace. Returns the
  /// requests that finish the save of `checkpoint`; if only deleting is left, it does that at once.
  std::vector<SaveRequest> finish_saving(const Checkpoint& checkpoint) const;

 private:
  std::vector<std::filesystem::path> files() const;

  std::vector<Folder> folders_;
  std::vector<std::filesystem::path> single_files_;
};

}  // namespace fulgur::detail
