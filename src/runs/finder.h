#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"

namespace fulgur::detail {

/// Searches the places where a Trainer saves checkpoints, also while another process is saving there.
class CheckpointFinder {
 public:
  struct Folder {
    std::filesystem::path path;
    /// How many levels of folders its files' names may have.
    std::int64_t depth = 0;
    /// If set, only the files whose names start so count, or only those that it accepts.
    std::string prefix{};
    std::function<bool(const Checkpoint&)> accepts{};
  };

  struct Query {
    bool to_resume = false;
    Contents contents = Contents::All;
    /// For a `Search`: whether the Trainer's experiment has all files that the call is made from, and no others.
    bool names_whole_experiment = false;
    /// If set, only the checkpoints that it accepts count, and only the damaged files that `may_count`.
    std::function<bool(const Checkpoint&)> accepts{};
    std::function<bool(const std::filesystem::path&)> may_count{};
    /// The files in which other ranks have found damage, and what they have said.
    std::map<std::filesystem::path, std::string> damaged{};
  };

  explicit CheckpointFinder(std::vector<Folder> folders) : folders_(std::move(folders)) {}

  /// The latest that is whole and sound. One that is damaged or has turned NaN is passed over, with a warning if
  /// tensors are read; but never for another run's, or for none. One that can't be read for another reason is an error.
  /// A task of a job array passes over those of other tasks.
  std::optional<Checkpoint> newest(const Query& query) const;
  /// Visits each that is whole, without its tensors.
  void for_each(const std::function<void(const Checkpoint&)>& visit) const;

  /// The run may have died between the files of one save, or before it deleted those that they replace. Returns the
  /// requests that finish the save of `checkpoint`; if only deleting is left, it does that at once.
  std::vector<SaveRequest> finish_saving(const Checkpoint& checkpoint) const;

 private:
  /// Each with the folder in which it was found.
  std::map<std::filesystem::path, const Folder*> files() const;

  std::vector<Folder> folders_;
};

}  // namespace fulgur::detail
