#pragma once

#include <filesystem>
#include <optional>

#include <fulgur/base/value.h>

namespace fulgur::detail {

/// The control group, of version 1 or 2, whose memory limit binds this process: that of a container, a pod or a job.
class MemoryCgroup {
 public:
  /// Of the process's own group and those above it, the one with the lowest limit, if any has a limit.
  static std::optional<MemoryCgroup> find(const std::filesystem::path& root);

  /// Its present limit and use.
  Scalars sample() const;

 private:
  MemoryCgroup(std::filesystem::path folder, bool unified) : folder_(std::move(folder)), unified_(unified) {}

  std::filesystem::path folder_;
  bool unified_;  ///< Version 2.
};

}  // namespace fulgur::detail
