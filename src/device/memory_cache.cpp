#include "device/memory_cache.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

namespace fulgur::detail {
namespace {

constexpr std::size_t most_bytes_kept = 256U << 20U;

/// The sizes that blocks come in: four to a doubling, from 64 bytes to 56 MiB.
constexpr auto block_sizes = [] {
  std::array<std::size_t, 80> sizes{};
  for (std::size_t i = 0; i < sizes.size(); ++i) sizes[i] = (4 + i % 4) << (4 + i / 4);
  return sizes;
}();

/// A thread's free blocks. It has no destructor, since tensors may be freed until the thread's very end.
struct Shelves {
  struct Block {
    Block* next;
  };

  void clear() {
    for (Block*& top : by_size) {
      while (top) c10::free_cpu(std::exchange(top, top->next));
    }
    bytes = 0;
  }

  std::array<Block*, block_sizes.size()> by_size{};
  std::size_t bytes = 0;
  int users = 0;
};

constinit thread_local Shelves shelves;

/// A deleter for each size spares blocks a header. So they are no different from LibTorch's own, and either allocator
/// can free the other's, as oneDNN's memory needs when it outlives a cache.
template <std::size_t Shelf>
void give_back(void* data) {
  if (shelves.users == 0) return c10::free_cpu(data);
  // Starting over also drops the sizes that nothing asks for any more.
  if (shelves.bytes + block_sizes[Shelf] > most_bytes_kept) shelves.clear();
  shelves.by_size[Shelf] = new (data) Shelves::Block{shelves.by_size[Shelf]};
  shelves.bytes += block_sizes[Shelf];
}

constexpr auto deleters = []<std::size_t... Shelf>(std::index_sequence<Shelf...>) {
  return std::array{&give_back<Shelf>...};
}(std::make_index_sequence<block_sizes.size()>());

class CachingAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    if (shelves.users == 0 || bytes == 0 || bytes > block_sizes.back())
      return c10::GetDefaultCPUAllocator()->allocate(bytes);
    const std::size_t shelf = std::ranges::lower_bound(block_sizes, bytes) - block_sizes.begin();
    Shelves::Block*& top = shelves.by_size[shelf];
    if (top) shelves.bytes -= block_sizes[shelf];
    void* data = top ? std::exchange(top, top->next) : c10::alloc_cpu(block_sizes[shelf]);
    return {data, data, deleters[shelf], c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return c10::GetDefaultCPUAllocator()->raw_deleter(); }
  void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }
};

/// LibTorch has one allocator for all threads, which is this one as long as any has a cache.
void count_caches(int change) {
  static auto* const caching = new CachingAllocator;  // Storages point to it for good.
  static std::mutex mutex;
  static int caches = 0;
  const std::scoped_lock lock(mutex);
  caches += change;
  c10::Allocator* const ordinary = c10::GetDefaultCPUAllocator();
  if (c10::GetCPUAllocator() == (caches > 0 ? ordinary : caching))
    c10::SetCPUAllocator(caches > 0 ? caching : ordinary);
}

}  // namespace

MemoryCache::MemoryCache() {
  count_caches(1);
  ++shelves.users;
}

MemoryCache::~MemoryCache() {
  if (--shelves.users == 0) shelves.clear();
  count_caches(-1);
}

}  // namespace fulgur::detail
