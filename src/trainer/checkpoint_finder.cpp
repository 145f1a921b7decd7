#include "trainer/checkpoint_finder.h"

#include <algorithm>

#include <fulgur/callbacks/on_exception_checkpoint.h>

#include "base/file.h"
#include "base/messages.h"
#include "distributed/access.h"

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

CheckpointFinder::CheckpointFinder(const TrainerState& rig) : rig_(rig) {
  for (const auto& callback : rig.callbacks) {
    if (auto saves = std::dynamic_pointer_cast<ModelCheckpoint>(callback)) callbacks_.push_back(std::move(saves));
  }
  if (callbacks_.empty()) callbacks_.push_back(std::make_shared<ModelCheckpoint>());
}

void CheckpointFinder::start(Run& run, const fs::path& ckpt_path) const {
  const bool is_trial = rig_.options.fast_dev_run > 0 && (ckpt_path == "last" || ckpt_path == "best");
  std::optional<Checkpoint> checkpoint;
  if (run.is_global_zero() && !ckpt_path.empty() && !is_trial) checkpoint = find(run, ckpt_path);
  const fs::path found = from_rank_zero(run.group(), "choosing a checkpoint", checkpoint ? checkpoint->path() : "");
  if (!found.empty()) run.start_from(checkpoint ? *std::move(checkpoint) : Checkpoint::read(found));
}

std::optional<Checkpoint> CheckpointFinder::find(Run& run, const fs::path& ckpt_path) const {
  const bool to_resume = run.stage() == Stage::Fit;
  std::optional<Checkpoint> checkpoint;
  if (ckpt_path != "last") {
    checkpoint = Checkpoint::read(ckpt_path == "best" ? best() : ckpt_path);
    run.saver().protect(checkpoint->path());
  } else if (checkpoint = newest(to_resume); checkpoint) {
    if (to_resume) checkpoint->restoring([&] { finish_saving(run, *checkpoint); });
  } else {
    require(to_resume,
            R"(Trainer: ckpt_path is "last", but there is no checkpoint. Call fit first, or give a file's path.)");
    inform("there is no checkpoint to resume from, so training starts afresh.");
    return std::nullopt;
  }
  if (to_resume) inform("resuming from {:?}.", checkpoint->path().string());
  return checkpoint;
}

fs::path CheckpointFinder::save_for_signal(Context& context) const {
  const auto keeps_last = [](const auto& callback) {
    return callback->options_.save_last && !callback->options_.save_weights_only;
  };
  const auto found = std::ranges::find_if(callbacks_, keeps_last);
  return (found == callbacks_.end() ? callbacks_.front() : *found)->save_for_signal(context);
}

fs::path CheckpointFinder::best() const {
  const auto ranks = [](const auto& callback) { return !callback->options_.monitor.empty(); };
  const auto found = std::ranges::find_if(callbacks_, ranks);
  const std::string& path = (found == callbacks_.end() ? callbacks_.front() : *found)->best_model_path();
  require(
      !path.empty(),
      R"(Trainer: ckpt_path is "best", but this Trainer's ModelCheckpoint has saved nothing. Call fit first, or give )"
      "a file's path.");
  return path;
}

std::vector<fs::path> CheckpointFinder::folders(const fs::path& dirpath) const {
  if (!dirpath.empty()) return {dirpath};
  std::vector<fs::path> runs;
  for (const auto& logger : rig_.loggers) std::ranges::copy(logger->earlier_log_dirs(), std::back_inserter(runs));
  if (rig_.loggers.empty() || runs.empty()) runs.push_back(rig_.options.default_root_dir);
  for (fs::path& run : runs) run = (run / "checkpoints").lexically_normal();
  return runs;
}

std::vector<fs::path> CheckpointFinder::files() const {
  std::set<fs::path> found;
  for (const auto& callback : callbacks_) {
    const auto depth = std::ranges::count(callback->options_.filename, '/');
    for (const fs::path& folder : folders(callback->options_.dirpath)) {
      if (!fs::is_directory(folder)) continue;
      for (fs::recursive_directory_iterator entry(folder), end; entry != end; ++entry) {
        if (entry.depth() >= depth) entry.disable_recursion_pending();
        if (entry->is_regular_file()) found.insert(entry->path());
      }
    }
  }
  for (const auto& callback : rig_.callbacks) {
    const auto* rescuer = dynamic_cast<const OnExceptionCheckpoint*>(callback.get());
    if (!rescuer) continue;
    for (const fs::path& folder : folders(rescuer->options_.dirpath)) {
      const fs::path file = folder / (rescuer->options_.filename + ".ckpt");
      if (fs::is_regular_file(file)) found.insert(file);
    }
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

// The run may have died between the files of one save, or before it deleted those that they replace.
void CheckpointFinder::finish_saving(Run& run, const Checkpoint& checkpoint) const {
  std::vector<SaveRequest> companions = checkpoint.companions();
  if (std::ranges::count(companions, checkpoint.path(), &SaveRequest::path) == 0) return;  // It was moved.
  std::vector<fs::path> leftovers;
  const std::vector<fs::path> obsolete = checkpoint.obsolete();
  const std::vector<fs::path> present = files();
  for (const fs::path& file : present) {
    const bool is_replaced = file.extension() == ".ckpt" && std::ranges::count(obsolete, file) > 0;
    if (is_replaced || (is_partial_file(file) && file.parent_path() == checkpoint.path().parent_path()))
      leftovers.push_back(file);
  }

  // A checkpoint is data: it gets no say about files outside the folders that this Trainer writes to anyway.
  const auto is_ours = [&](const fs::path& path) {
    return path.extension() == ".ckpt" && std::ranges::any_of(callbacks_, [&](const auto& callback) {
             return std::ranges::any_of(folders(callback->options_.dirpath),
                                        [&](const fs::path& folder) { return is_within(path, folder); });
           });
  };
  std::erase_if(companions, [&](const SaveRequest& file) {
    if (!is_ours(file.path)) return true;
    const auto outline = fs::exists(file.path) ? try_to_read(file.path, Contents::WithoutTensors) : std::nullopt;
    return outline && outline->saved_at() >= checkpoint.saved_at();
  });
  if (companions.empty()) return remove_files(leftovers);
  companions.back().replaces = leftovers;
  for (SaveRequest& file : companions) run.consensus().request_save(std::move(file));
}

}  // namespace fulgur::detail
