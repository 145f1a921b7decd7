#pragma once

#include "libtorch/memory_cache.h"
#include "libtorch/tensors.h"

namespace fulgur::detail {

/// Floats for a kernel's own use, unfilled. They come from the memory that steps keep, on any of LibTorch's threads.
class Scratch {
 public:
  explicit Scratch(std::int64_t count) : memory_(allocate(count * sizeof(float), at::kCPU)) {}
  float* data() const { return static_cast<float*>(memory_.mutable_data()); }

 private:
  MemoryCache cache_;
  c10::Storage memory_;
};

}  // namespace fulgur::detail
