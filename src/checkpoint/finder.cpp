#include "checkpoint/finder.h"

#include <algorithm>
#include <set>

#include "base/file.h"
#include "base/messages.h"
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
  std::multimap<std::int64_t, fs::path, std::greater<>> by_time;
  for (bool is_outdated = true; std::exchange(is_outdated, false);) {
    for (const auto& [file, folder] : files()) {
      if (!seen.insert(file).second) continue;
      const auto [outline, is_gone] = try_to_read(file, Contents::WithoutTensors, warns);
      is_outdated = is_outdated || is_gone;
      if (outline && (outline->has_optimizers() || !to_resume) && (!folder->accepts || folder->accepts(*outline)))
        by_time.emplace(outline->saved_at(), file);
    }
    while (!is_outdated && !by_time.empty()) {
      auto [checkpoint, is_gone] = try_to_read(by_time.extract(by_time.begin()).mapped(), contents, warns);
      if (checkpoint) return checkpoint;
      is_outdated = is_gone;
    }
  }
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
