#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <future>
#include <vector>

#include <fulgur/state/state.h>

namespace fulgur::detail {

struct SaveRequest {
  std::filesystem::path path;
  bool weights_only = false;
  /// The epoch in which it was asked for, which the checkpoint names.
  std::int64_t epoch = 0;
  /// Files to delete once this one is safe.
  std::vector<std::filesystem::path> replaces{};
  /// Called on the Trainer's thread, some time after that.
  std::function<void()> on_saved{};
};

/// Collects requests until a safe point, and then writes all of their files before it deletes any.
class Saver {
 public:
  /// One that doesn't write only keeps the books, as the ranks other than 0 do.
  Saver(bool in_background, bool writes) : in_background_(in_background && writes), writes_(writes) {}

  void request(SaveRequest request);
  const std::vector<SaveRequest>& requests() const { return requests_; }

  /// The files that the requests replace, and that will really be deleted.
  std::vector<std::filesystem::path> obsolete() const;

  /// Never delete this file.
  void protect(const std::filesystem::path& path);

  /// Whether `path` exists or is about to.
  bool is_taken(const std::filesystem::path& path);

  /// Carries out the requests, with one of `contents` for each. In the background it works on a copy.
  void save(State::List contents);

  /// Both throw what a save in the background threw. `poll` returns at once if that is still under way.
  void wait();
  void poll();

 private:
  bool in_background_;
  bool writes_;
  std::vector<SaveRequest> requests_;
  std::vector<SaveRequest> under_way_;
  std::filesystem::path protected_;
  std::future<void> writing_;
};

/// Deletes what it can, and warns of the rest: a leftover file is no reason to end a run.
void remove_files(const std::vector<std::filesystem::path>& paths);

}  // namespace fulgur::detail
