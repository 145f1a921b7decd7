#include "checkpoint/finder.h"

#include <algorithm>
#include <set>

#include "base/file.h"
#include "base/messages.h"
#include "storage/storage.h"

namespace fulgur::detail {
namespace {

namespace fs = std::filesystem;

/// A damaged file is passed over, with a warning.
std::optional<Checkpoint> try_to_read(const fs::path& path, Contents contents) {
  try {
    return Checkpoint::read(path, contents);
  } catch (const NewerFormat&) {
    throw;
  } catch (const Error& error) {
    warn("passing over a checkpoint. {}", error.what());
    return std::nullopt;
  }
}

}  // namespace

std::vector<fs::path> CheckpointFinder::files() const {
  std::set<fs::path> found;
  for (const auto& [folder, depth] : folders_)
    std::ranges::copy(storage_of(folder).list(folder, depth), std::inserter(found, found.end()));
  for (const fs::path& file : single_files_) {
    if (storage_of(file).exists(file)) found.insert(file);
  }
  return {found.begin(), found.end()};
}

std::optional<Checkpoint> CheckpointFinder::newest(bool to_resume) const {
  std::multimap<std::int64_t, fs::path, std::greater<>> by_time;
  for (const fs::path& file : files()) {
    if (file.extension() != ".ckpt") continue;
    const auto outline = try_to_read(file, Contents::WithoutTensors);
    if (outline && (outline->has_optimizers() || !to_resume)) by_time.emplace(outline->saved_at(), file);
  }
  for (const auto& [time, file] : by_time) {
    if (auto checkpoint = try_to_read(file, Contents::All)) return checkpoint;
  }
  return std::nullopt;
}

std::vector<SaveRequest> CheckpointFinder::finish_saving(const Checkpoint& checkpoint) const {
  std::vector<SaveRequest> companions = checkpoint.companions();
  if (std::ranges::count(companions, checkpoint.path(), &SaveRequest::path) == 0) return {};  // It was moved.
  std::vector<fs::path> leftovers;
  const std::vector<fs::path> obsolete = checkpoint.obsolete();
  for (const fs::path& file : files()) {
    const bool is_replaced = file.extension() == ".ckpt" && std::ranges::count(obsolete, file) > 0;
    if (is_replaced || (storage_of(file).is_unfinished(file) && file.parent_path() == checkpoint.path().parent_path()))
      leftovers.push_back(file);
  }

  // A checkpoint is data: it gets no say about files outside the folders that this Trainer writes to anyway.
  const auto is_ours = [&](const fs::path& path) {
    return path.extension() == ".ckpt" &&
           std::ranges::any_of(folders_, [&](const Folder& folder) { return is_within(path, folder.path); });
  };
  std::erase_if(companions, [&](const SaveRequest& file) {
    if (!is_ours(file.path)) return true;
    if (!storage_of(file.path).exists(file.path)) return false;
    const auto outline = try_to_read(file.path, Contents::WithoutTensors);
    return outline && outline->saved_at() >= checkpoint.saved_at();
  });
  if (companions.empty()) {
    remove_files(leftovers);
  } else {
    companions.back().replaces = leftovers;
  }
  return companions;
}

}  // namespace fulgur::detail
