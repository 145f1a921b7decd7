#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include <fulgur/callbacks/model_checkpoint.h>

#include "checkpoint/finder.h"
#include "loops/run.h"

namespace fulgur::detail {

/// Works out from a Trainer's callbacks which file a `ckpt_path` means, and where one goes when a signal comes.
class CheckpointPaths {
 public:
  explicit CheckpointPaths(Run& run);

  /// Collective. Reads what `ckpt_path` names: a file, "best" or "last". Nothing if the call starts afresh.
  std::optional<Checkpoint> open(const std::filesystem::path& ckpt_path) const;

  /// Requests a full checkpoint where "last" will find it, and returns its path.
  std::filesystem::path save_for_signal() const;

 private:
  std::optional<Checkpoint> find(const std::filesystem::path& ckpt_path) const;
  std::optional<Checkpoint> last() const;
  std::filesystem::path best() const;
  std::vector<std::filesystem::path> folders_for(const std::filesystem::path& dirpath) const;
  CheckpointFinder finder() const;

  Run& run_;
  /// The Trainer's, or else one with the default options that stands in for them.
  std::vector<std::shared_ptr<ModelCheckpoint>> callbacks_;
};

}  // namespace fulgur::detail
