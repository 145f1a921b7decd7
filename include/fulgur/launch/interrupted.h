#pragma once

#include <filesystem>
#include <string>
#include <utility>

#include <fulgur/base/error.h>

namespace fulgur {

/// What `fit` throws when SIGTERM, SIGINT or SIGUSR1 has stopped it, after it has saved a checkpoint.
class Interrupted : public Error {
 public:
  Interrupted(const std::string& message, int signal, std::filesystem::path checkpoint)
      : Error(message), signal_(signal), checkpoint_(std::move(checkpoint)) {}

  int signal() const { return signal_; }

  /// What `main` should return: 128 plus the signal, as shells and schedulers expect.
  int exit_code() const { return 128 + signal_; }

  /// Empty in a `fast_dev_run`, which stores nothing.
  const std::filesystem::path& checkpoint() const { return checkpoint_; }

 private:
  int signal_;
  std::filesystem::path checkpoint_;
};

}  // namespace fulgur
