#pragma once

#include "base/scope.h"

namespace fulgur::detail {

/// While one lives, the memory of its thread's CPU tensors is kept when they are freed, for the next ones. A step asks
/// for the same sizes as the step before, and malloc would give the large ones back to the system, to be faulted in
/// again page by page. Other threads allocate as usual, and an allocator that the program has installed stays.
///
/// Large blocks, in use and kept, never take more than 1.2 times the most that were in use at once, plus 32 MiB. A
/// thread keeps 32 MiB of small ones.
class MemoryCache : NonCopyable {
 public:
  MemoryCache();
  ~MemoryCache();
};

}  // namespace fulgur::detail
