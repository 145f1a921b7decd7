#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include <fulgur/callbacks/model_checkpoint.h>

#include "loops/run.h"

namespace fulgur::detail {

/// Knows where a Trainer's checkpoints are, and where one goes when a signal comes.
class CheckpointFinder {
 public:
  explicit CheckpointFinder(const TrainerState& rig);

  /// Collective. Makes `run` start from what `ckpt_path` means: a file, "best" or "last".
  void start(Run& run, const std::filesystem::path& ckpt_path) const;

  /// Requests a full checkpoint where "last" will find it, and returns its path.
  std::filesystem::path save_for_signal(Context& context) const;

 private:
  std::optional<Checkpoint> find(Run& run, const std::filesystem::path& ckpt_path) const;
  std::filesystem::path best() const;
  std::vector<std::filesystem::path> folders(const std::filesystem::path& dirpath) const;
  std::vector<std::filesystem::path> files() const;
  std::optional<Checkpoint> newest(bool to_resume) const;
  void finish_saving(Run& run, const Checkpoint& checkpoint) const;

  const TrainerState& rig_;
  /// The Trainer's, or else one with the default options that stands in for them.
  std::vector<std::shared_ptr<ModelCheckpoint>> callbacks_;
};

}  // namespace fulgur::detail
