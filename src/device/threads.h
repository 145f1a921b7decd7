#pragma once

#include <cstdint>
#include <optional>

#include "base/scope.h"
#include "launch/placement.h"

namespace fulgur::detail {

/// Sets the number of LibTorch's threads for as long as it lives.
class ThreadScope : NonCopyable {
 public:
  /// Unless `threads` or the environment says how many, a rank gets at most its part of its node's cores.
  ThreadScope(std::optional<std::int64_t> threads, const Placement& placement);
  ~ThreadScope();

 private:
  std::optional<int> earlier_;
};

/// Sets how many threads OpenMP gives the ops of this thread alone, for as long as it lives. Unset, it does nothing.
class OpenMpThreads : NonCopyable {
 public:
  explicit OpenMpThreads(std::optional<int> threads);
  ~OpenMpThreads();

  /// Nothing if the process has no OpenMP.
  static std::optional<int> present();

 private:
  std::optional<int> earlier_;
};

}  // namespace fulgur::detail
