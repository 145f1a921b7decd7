#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <future>
#include <set>
#include <vector>

#include <fulgur/core/context.h>
#include <fulgur/state/state.h>

#include "state/dcp.h"

namespace fulgur::detail {

struct SaveRequest : CheckpointRequest {
  /// The epoch in which it was asked for, which the checkpoint names.
  std::int64_t epoch = 0;
  /// See `Origin`.
  bool is_final = false;
};

/// Collects requests until a safe point, and then writes all of their files before it deletes any.
class Saver {
 public:
  /// One that doesn't write only keeps the books, as the ranks other than 0 do unless the model is sharded.
  Saver(bool in_background, bool writes) : in_background_(in_background), writes_(writes) {}

  void request(SaveRequest request);
  const std::vector<SaveRequest>& requests() const { return requests_; }

  /// `take` gets a copy of the next checkpoint, if this is a saver that writes.
  void request_snapshot(std::function<void(State)> take) { snapshot_takers_.push_back(std::move(take)); }

  /// Whether anything is waiting for a checkpoint.
  bool is_wanted() const { return !requests_.empty() || !snapshot_takers_.empty(); }

  /// The files that the requests replace, and that will really be deleted.
  std::vector<std::filesystem::path> obsolete() const;

  /// For a state that has gone bad: the requests neither overwrite nor delete a file that `is_sound`. Returns the paths
  /// of those that are dropped for that.
  std::vector<std::filesystem::path> spare(const std::function<bool(const std::filesystem::path&)>& is_sound);

  /// Never delete this file.
  void protect(const std::filesystem::path& path);

  /// Delete only the files that this saver has written.
  void protect_earlier_files() { deletes_only_own_ = true; }
  /// Delete this file with the first save in its folder from which the run can resume, or in `drop_stopgap`.
  void set_stopgap(const std::filesystem::path& path) { stopgap_ = path; }
  const std::filesystem::path& stopgap() const { return stopgap_; }
  void drop_stopgap();
  /// Whether `path` exists or is about to.
  bool is_taken(const std::filesystem::path& path);

  /// Carries out the requests, which in the background works on a copy.
  /// `frozen` has the fingerprints of what a file with trained parameters only leaves out.
  /// With a `writer`, the checkpoints are folders, of which each rank writes its part.
  /// Returns false after a failure that it outlives.
  bool save(const State& checkpoint, const State& frozen, const std::optional<DcpWriter>& writer, bool at_once = false);

  /// From now on, a save that this rank or rank 0 does alone and at once may fail without throwing. `agree` turns rank
  /// 0's cause, which is empty if there is none, into that of all ranks. Such a save has deleted nothing.
  void outlive_failures(std::function<std::string(std::string)> agree) { agree_ = std::move(agree); }
  /// The cause of the latest such failure, unless it has been taken.
  std::string take_failure() { return std::exchange(failure_, {}); }

  /// Both throw what a save in the background threw. `poll` returns at once if that is still under way.
  void wait();
  void poll();

 private:
  bool attempt(const std::function<void()>& write);

  bool in_background_;
  bool writes_;
  std::vector<SaveRequest> requests_;
  std::vector<std::function<void(State)>> snapshot_takers_;
  std::vector<SaveRequest> under_way_;
  std::vector<std::filesystem::path> protected_;
  std::filesystem::path stopgap_;
  bool spares_stopgap_ = false;
  bool deletes_only_own_ = false;
  std::set<std::filesystem::path> written_;
  /// The names that `is_taken` has called free since the last save. Another run that takes one first is not
  /// overwritten.
  std::set<std::filesystem::path> free_names_;
  /// Of the latest sharded save. Only the calling thread may be able to learn that another rank has failed.
  std::function<void(double)> while_waiting_;
  std::future<void> writing_;
  std::function<std::string(std::string)> agree_;
  std::string failure_;
};

}  // namespace fulgur::detail
