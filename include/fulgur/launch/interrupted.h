#pragma once

#include <filesystem>
#include <stdexcept>
#include <string>
#include <utility>

namespace fulgur {

/// What `fit` throws when a signal or `Trainer::interrupt` has stopped it, after it has saved a checkpoint. It is no
/// `Error`, so that code which retries after those lets it through.
class Interrupted : public std::runtime_error {
 public:
  Interrupted(const std::string& message, int signal, std::filesystem::path ckpt_path)
      : std::runtime_error(message), signal_(signal), ckpt_path_(std::move(ckpt_path)) {}

  /// 0 after `Trainer::interrupt`.
  int signal() const { return signal_; }

  /// What `main` should return: 128 plus the signal, as shells and schedulers expect.
  int exit_code() const { return 128 + signal_; }

  /// Empty in a `fast_dev_run`, which stores nothing.
  const std::filesystem::path& ckpt_path() const { return ckpt_path_; }

 private:
  int signal_;
  std::filesystem::path ckpt_path_;
};

}  // namespace fulgur
