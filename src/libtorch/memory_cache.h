#pragma once

#include "base/scope.h"

namespace fulgur::detail {

/// While one lives, its thread keeps the memory of the CPU tensors that it frees, for its next ones. A step asks for
/// the same sizes as the step before, and malloc would give the large ones back to the system, to be faulted in again
/// page by page. Other threads allocate as usual, and an allocator that the program has installed stays.
class MemoryCache : NonCopyable {
 public:
  MemoryCache();
  ~MemoryCache();
};

}  // namespace fulgur::detail
