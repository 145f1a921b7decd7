#pragma once

#include <filesystem>

namespace fulgur::detail {

class Checkpoint;

/// What the fit loop needs done about a run's folders, which only the Trainer's callbacks and loggers can tell.
class RunFiles {
 public:
  /// Throws if another run is writing there. It comes once the loggers know their folders, and changes no file.
  virtual void lock() = 0;
  /// Comes after all that can refuse the call. It finishes what a killed run has left half done.
  virtual void tidy(const Checkpoint* resumed) = 0;
  /// Requests a full checkpoint where "last" will find it, and returns its path.
  virtual std::filesystem::path save_for_signal() = 0;

 protected:
  ~RunFiles() = default;
};

}  // namespace fulgur::detail
