// Reads a block that the memory cache has taken back. It is built with AddressSanitizer, which has to stop it.

#include <cstring>
#include <iostream>

#include <c10/core/CPUAllocator.h>

#include "libtorch/memory_cache.h"

int main() {
  const fulgur::detail::MemoryCache cache;
  const void* first = c10::GetCPUAllocator()->allocate(1000).get();
  c10::DataPtr second = c10::GetCPUAllocator()->allocate(1000);
  std::memset(second.get(), 1, 1000);
  if (second.get() == first) std::cerr << "a reused block is readable\n";
  const volatile char* bytes = static_cast<char*>(second.get());
  second.clear();
  return bytes[500];
}
