#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>

namespace fulgur::detail {

class Checkpoint;

/// What the fit loop needs done about a run's folders, which only the Trainer's callbacks and loggers can tell.
class RunFiles {
 public:
  /// Throws if another run is writing there. It comes once the loggers know their folders, and changes no file.
  virtual void lock() = 0;
  /// Comes after all that can refuse the call. It finishes what a killed run has left half done.
  virtual void tidy(const Checkpoint* resumed) = 0;
  /// Has that safe point save a checkpoint, so that "last" finds a new branch rather than the run that it has left.
  virtual void save_branch_point(const std::function<void()>& pass_safe_point) = 0;
  /// Requests a full checkpoint where "last" will find it, and returns its path. Empty if the weights have turned NaN.
  virtual std::filesystem::path save_for_signal() = 0;
  /// Requests a file for the weights with which training ends, unless one has them.
  virtual void save_final_weights(std::int64_t weights_id) = 0;
  /// For a run that has come to its end, and so has no use for what a signal saved.
  virtual void drop_interruption() = 0;

 protected:
  ~RunFiles() = default;
};

}  // namespace fulgur::detail
