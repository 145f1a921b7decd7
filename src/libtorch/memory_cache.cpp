#include "libtorch/memory_cache.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <sanitizer/asan_interface.h>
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
struct FreeLists {
  struct Block {
    Block* next;
  };

  /// AddressSanitizer takes any use of a block for an error while it lies here, as it would after `free`. Only the link
  /// stays readable, since LeakSanitizer follows no pointer in poisoned memory.
  void put(std::size_t size_class, void* data) {
    const std::size_t size = block_sizes[size_class];
    by_size[size_class] = new (data) Block{by_size[size_class]};
    bytes += size;
    ASAN_POISON_MEMORY_REGION(by_size[size_class] + 1, size - sizeof(Block));
  }

  /// Null if there is none.
  void* take(std::size_t size_class) {
    Block*& top = by_size[size_class];
    if (!top) return nullptr;
    bytes -= block_sizes[size_class];
    ASAN_UNPOISON_MEMORY_REGION(top, block_sizes[size_class]);
    return std::exchange(top, top->next);
  }

  void clear() {
    for (std::size_t size_class = 0; size_class < by_size.size(); ++size_class) {
      while (void* data = take(size_class)) c10::free_cpu(data);
    }
  }

  std::array<Block*, block_sizes.size()> by_size{};
  std::size_t bytes = 0;
  int users = 0;
};

constinit thread_local FreeLists free_lists;

/// A deleter for each size spares blocks a header. So they are no different from LibTorch's own, and either allocator
/// can free the other's, as oneDNN's memory needs when it outlives a cache.
template <std::size_t SizeClass>
void give_back(void* data) {
  if (free_lists.users == 0) return c10::free_cpu(data);
  // Starting over also drops the sizes that nothing asks for any more.
  if (free_lists.bytes + block_sizes[SizeClass] > most_bytes_kept) free_lists.clear();
  free_lists.put(SizeClass, data);
}

constexpr auto deleters = []<std::size_t... SizeClass>(std::index_sequence<SizeClass...>) {
  return std::array{&give_back<SizeClass>...};
}(std::make_index_sequence<block_sizes.size()>());

class CachingAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    if (free_lists.users == 0 || bytes == 0 || bytes > block_sizes.back())
      return c10::GetDefaultCPUAllocator()->allocate(bytes);
    const std::size_t size_class = std::ranges::lower_bound(block_sizes, bytes) - block_sizes.begin();
    void* data = free_lists.take(size_class);
    if (!data) data = c10::alloc_cpu(block_sizes[size_class]);
    return {data, data, deleters[size_class], c10::kCPU};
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
  ++free_lists.users;
}

MemoryCache::~MemoryCache() {
  if (--free_lists.users == 0) free_lists.clear();
  count_caches(-1);
}

}  // namespace fulgur::detail
