#include "checkpoint/finder.h"

#include <algorithm>
#include <set>

#include "base/file.h"
#include "base/messages.h"
#include "launch/environment.h"
#include "storage/storage.h"

namespace fulgur::detail {
namespace {

namespace fs = std::filesystem;

/// A checkpoint, or else why there is none.
struct Attempt {
  std::optional<Checkpoint> checkpoint{};
  bool is_gone = false;
};

Attempt try_to_read(const fs::path& path, Contents contents, bool warns) {
  try {
    return {Checkpoint::read(path, contents)};
  } catch (const NewerFormat&) {
    throw;
  } catch (const Unreadable& error) {
    if (!error.is_missing()) throw;
    return {.is_gone = true};
  } catch (const Error& error) {
    if (warns) warn("passing over a checkpoint. {}", error.what());
    return {};
  }
}

bool is_of_another_task(const Checkpoint& checkpoint) {
  return array_task() && checkpoint.array_task() && checkpoint.array_task() != array_task();
}

bool is_candidate(const Checkpoint& outline, const CheckpointFinder::Folder& folder, bool to_resume) {
  return (outline.has_optimizers() || !to_resume) && (!folder.accepts || folder.accepts(outline)) &&
         !is_of_another_task(outline);
}

void explain_passing_over(std::optional<std::int64_t> other_task) {
  if (!other_task) return;
  inform(
      "this is task {} of a job array, which passes over the checkpoints of task {} and any other. If the tasks "
      "continue one run, unset SLURM_ARRAY_TASK_ID in the script.",
      *array_task(), *other_task);
}

}  // namespace

std::map<fs::path, const CheckpointFinder::Folder*> CheckpointFinder::files() const {
  std::map<fs::path, const Folder*> found;
  for (const Folder& folder : folders_) {
    for (const fs::path& file : storage_of(folder.path).list(folder.path, folder.depth)) {
      if (file.extension() == ".ckpt" && file.filename().string().starts_with(folder.prefix))
        found.emplace(file, &folder);
    }
  }
  return found;
}

// A file that goes while it is looked at has been replaced by a newer one, so the search starts again with what it
// knows.
std::optional<Checkpoint> CheckpointFinder::newest(bool to_resume, Contents contents) const {
  const bool warns = contents == Contents::All;
  std::set<fs::path> seen;
  std::set<fs::path> read_again;
  // A server can't go on sending a file that has been replaced, and then its name has a newer one.
  const auto read = [&](const fs::path& file, Contents wanted) {
    Attempt attempt = try_to_read(file, wanted, warns);
    if (attempt.is_gone && read_again.insert(file).second) seen.erase(file);
    return attempt;
  };
  std::optional<std::int64_t> other_task;
  std::multimap<std::int64_t, fs::path, std::greater<>> by_time;
  for (bool is_outdated = true; std::exchange(is_outdated, false);) {
    for (const auto& [file, folder] : files()) {
      if (!seen.insert(file).second) continue;
      const auto [outline, is_gone] = read(file, Contents::WithoutTensors);
      is_outdated = is_outdated || is_gone;
      if (outline && is_of_another_task(*outline)) other_task = outline->array_task();
      if (outline && is_candidate(*outline, *folder, to_resume)) by_time.emplace(outline->saved_at(), file);
    }
    while (!is_outdated && !by_time.empty()) {
      auto [checkpoint, is_gone] = read(by_time.extract(by_time.begin()).mapped(), contents);
      if (checkpoint) return checkpoint;
      is_outdated = is_gone;
    }
  }
  if (warns) explain_passing_over(other_task);
  return std::nullopt;
}

void CheckpointFinder::for_each(const std::function<void(const Checkpoint&)>& visit) const {
  for (const auto& [file, folder] : files()) {
    if (const auto outline = try_to_read(file, Contents::WithoutTensors, /*warns=*/false).checkpoint) visit(*outline);
  }
}

std::vector<SaveRequest> CheckpointFinder::finish_saving(const Checkpoint& checkpoint) const {
  if (checkpoint.has_moved()) return {};
  // A checkpoint is data: it gets no say about files outside the folders that this Trainer writes to anyway.
  const auto is_foreign = [&](const fs::path& path) {
    return path.extension() != ".ckpt" || std::ranges::none_of(folders_, [&](const Folder& folder) {
             return folder.prefix.empty() && is_within(path, folder.path);
           });
  };
  // Another run may have taken a name that had become free.
  const auto is_newer = [&](const fs::path& path) {
    const auto outline = try_to_read(path, Contents::WithoutTensors, /*warns=*/false).checkpoint;
    return outline && outline->saved_at() >= checkpoint.saved_at();
  };
  std::vector<fs::path> leftovers = checkpoint.obsolete();
  std::erase_if(leftovers, [&](const fs::path& path) { return is_foreign(path) || is_newer(path); });
  std::vector<SaveRequest> companions = checkpoint.companions();
  std::erase_if(companions, [&](const SaveRequest& file) { return is_foreign(file.path) || is_newer(file.path); });
  if (companions.empty()) {
    remove_files(leftovers);
  } else {
    companions.back().replaces = leftovers;
  }
  return companions;
}

}  // namespace fulgur::detail
