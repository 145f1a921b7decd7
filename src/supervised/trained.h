// From what a run has left on the disk to its model.
#pragma once

#include <filesystem>
#include <memory>

#include <fulgur/supervised/supervised_module.h>

namespace fulgur::detail {

struct Trained {
  /// In eval mode, and on the CPU.
  std::shared_ptr<SupervisedModule> module;
  /// See `Checkpoint::meaning`.
  State meaning;
  /// Where the weights are from.
  std::filesystem::path checkpoint;
};

/// Opens a checkpoint of a `SupervisedModule`, or the best of a run's folder. It writes nothing and takes no lock.
///
/// A model's file with a relative path is looked for from each folder above the checkpoint, and then from the working
/// directory, or else beside the checkpoint. It must have the ops and shapes that it had in the run.
Trained open_trained(const std::filesystem::path& path);

}  // namespace fulgur::detail
