#include "trainer/checkpoint_paths.h"

#include <algorithm>

#include <fulgur/callbacks/on_exception_checkpoint.h>

#include "base/messages.h"
#include "distributed/access.h"

namespace fulgur::detail {

namespace fs = std::filesystem;

CheckpointPaths::CheckpointPaths(Run& run) : run_(run) {
  for (const auto& callback : run.trainer.callbacks) {
    if (auto saves = std::dynamic_pointer_cast<ModelCheckpoint>(callback)) callbacks_.push_back(std::move(saves));
  }
  if (callbacks_.empty()) callbacks_.push_back(std::make_shared<ModelCheckpoint>());
}

std::optional<Checkpoint> CheckpointPaths::open(const fs::path& ckpt_path) const {
  const bool is_trial = run_.options().fast_dev_run > 0 && (ckpt_path == "last" || ckpt_path == "best");
  std::optional<Checkpoint> checkpoint;
  if (run_.is_global_zero() && !ckpt_path.empty() && !is_trial) checkpoint = find(ckpt_path);
  const fs::path found = from_rank_zero(run_.group(), "choosing a checkpoint", checkpoint ? checkpoint->path() : "");
  if (!checkpoint && !found.empty()) checkpoint = Checkpoint::read(found);
  return checkpoint;
}

std::optional<Checkpoint> CheckpointPaths::find(const fs::path& ckpt_path) const {
  std::optional<Checkpoint> checkpoint;
  if (ckpt_path == "last") {
    checkpoint = last();
  } else {
    checkpoint = Checkpoint::read(ckpt_path == "best" ? best() : ckpt_path);
    run_.saver.protect(checkpoint->path());
  }
  if (run_.stage() != Stage::Fit) return checkpoint;
  if (checkpoint) {
    inform("resuming from {:?}.", checkpoint->path().string());
  } else {
    inform("there is no checkpoint to resume from, so training starts afresh.");
  }
  return checkpoint;
}

std::optional<Checkpoint> CheckpointPaths::last() const {
  const bool to_resume = run_.stage() == Stage::Fit;
  const CheckpointFinder own = finder();
  std::optional<Checkpoint> checkpoint = own.newest(to_resume);
  require(checkpoint || to_resume,
          R"(Trainer: ckpt_path is "last", but there is no checkpoint. Call fit first, or give a file's path.)");
  if (checkpoint && to_resume) {
    checkpoint->restoring([&] {
      for (SaveRequest& missing : own.finish_saving(*checkpoint)) run_.consensus.request_save(std::move(missing));
    });
  }
  return checkpoint;
}

fs::path CheckpointPaths::save_for_signal() const {
  const auto keeps_last = [](const auto& callback) {
    return callback->options().save_last && !callback->options().save_weights_only;
  };
  const auto found = std::ranges::find_if(callbacks_, keeps_last);
  return (found == callbacks_.end() ? callbacks_.front() : *found)->save_for_signal(run_);
}

fs::path CheckpointPaths::best() const {
  const auto ranks = [](const auto& callback) { return !callback->options().monitor.empty(); };
  const auto found = std::ranges::find_if(callbacks_, ranks);
  const std::string& path = (found == callbacks_.end() ? callbacks_.front() : *found)->best_model_path();
  require(
      !path.empty(),
      R"(Trainer: ckpt_path is "best", but this Trainer's ModelCheckpoint has saved nothing. Call fit first, or give )"
      "a file's path.");
  return path;
}

std::vector<fs::path> CheckpointPaths::folders_for(const fs::path& dirpath) const {
  if (!dirpath.empty()) return {dirpath};
  std::vector<fs::path> runs;
  for (const auto& logger : run_.loggers()) std::ranges::copy(logger->earlier_log_dirs(), std::back_inserter(runs));
  if (run_.loggers().empty() || runs.empty()) runs.push_back(run_.options().default_root_dir);
  for (fs::path& run : runs) run = (run / "checkpoints").lexically_normal();
  return runs;
}

CheckpointFinder CheckpointPaths::finder() const {
  std::vector<CheckpointFinder::Folder> folders;
  for (const auto& callback : callbacks_) {
    for (const fs::path& folder : folders_for(callback->options().dirpath))
      folders.push_back({.path = folder, .depth = std::ranges::count(callback->options().filename, '/')});
  }
  std::vector<fs::path> files;
  for (const auto& callback : run_.trainer.callbacks) {
    if (const auto* rescuer = dynamic_cast<const OnExceptionCheckpoint*>(callback.get())) {
      for (const fs::path& folder : folders_for(rescuer->options().dirpath))
        files.push_back(folder / (rescuer->options().filename + ".ckpt"));
    }
  }
  return {std::move(folders), std::move(files)};
}

}  // namespace fulgur::detail
