#include "libtorch/memory_cache.h"

#include <algorithm>
#include <array>
#include <bit>
#include <list>
#include <mutex>
#include <sanitizer/asan_interface.h>
#include <thread>
#include <unordered_map>
#include <utility>

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

namespace fulgur::detail {
namespace {

constexpr std::size_t spare_bytes = 32U << 20U;

/// The sizes that small blocks come in: four to a doubling, from 64 bytes to 224 KiB.
constexpr auto block_sizes = [] {
  std::array<std::size_t, 48> sizes{};
  for (std::size_t i = 0; i < sizes.size(); ++i) sizes[i] = (4 + i % 4) << (4 + i / 4);
  return sizes;
}();

/// A thread's free small blocks. It has no destructor, since tensors may be freed until the thread's very end.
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
  if (free_lists.bytes + block_sizes[SizeClass] > spare_bytes) free_lists.clear();
  free_lists.put(SizeClass, data);
}

constexpr auto deleters = []<std::size_t... SizeClass>(std::index_sequence<SizeClass...>) {
  return std::array{&give_back<SizeClass>...};
}(std::make_index_sequence<block_sizes.size()>());

/// The large blocks of all threads. They too are LibTorch's own, and their sizes are noted apart.
class LargeBlocks {
 public:
  static LargeBlocks& get() {
    static auto* const blocks = new LargeBlocks;  // Tensors may be freed until the process's very end.
    return *blocks;
  }

  void* take(std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    // The latest is the likeliest to be in this core's cache, and another thread's would have to come from that one's.
    const auto found = std::ranges::find_if(kept_, [&, self = std::this_thread::get_id()](const Block& block) {
      return block.bytes >= bytes && block.bytes <= bytes + bytes / 4 && block.owner == self;
    });
    const Block block = found == kept_.end() ? make(bytes) : unlist(found);
    in_use_[block.data] = block;
    bytes_in_use_ += block.bytes;
    most_in_use_ = std::max(most_in_use_, bytes_in_use_);
    return block.data;
  }

  /// Frees any block that it doesn't know.
  static void give_back(void* data) {
    LargeBlocks& self = get();
    const std::scoped_lock lock(self.mutex_);
    const auto known = self.in_use_.extract(data);
    if (!known) return c10::free_cpu(data);
    const Block& block = self.kept_.emplace_front(known.mapped());
    self.bytes_in_use_ -= block.bytes;
    self.bytes_kept_ += block.bytes;
    ASAN_POISON_MEMORY_REGION(data, block.bytes);
  }

  /// Frees those that are kept, and forgets those in use.
  void clear() {
    const std::scoped_lock lock(mutex_);
    keep_at_most(0);
    in_use_.clear();
    bytes_in_use_ = most_in_use_ = 0;
  }

 private:
  struct Block {
    void* data;
    std::size_t bytes;
    std::thread::id owner;
  };

  Block make(std::size_t bytes) {
    // Sixteen sizes to a doubling, so that a batch a little larger than the last finds its blocks.
    const std::size_t unit = std::bit_floor(bytes) / 16;
    bytes += (unit - bytes % unit) % unit;
    const std::size_t needed = bytes_in_use_ + bytes;
    const std::size_t most = std::max(most_in_use_, needed);
    keep_at_most(most - needed + most / 5 + spare_bytes);
    void* data = nullptr;
    try {
      data = c10::alloc_cpu(bytes);
    } catch (const c10::Error&) {
      keep_at_most(0);
      data = c10::alloc_cpu(bytes);
    }
    return {data, bytes, std::this_thread::get_id()};
  }

  Block unlist(std::list<Block>::iterator kept) {
    const Block block = *kept;
    kept_.erase(kept);
    bytes_kept_ -= block.bytes;
    ASAN_UNPOISON_MEMORY_REGION(block.data, block.bytes);
    return block;
  }

  void keep_at_most(std::size_t bytes) {
    while (bytes_kept_ > bytes) c10::free_cpu(unlist(std::prev(kept_.end())).data);
  }

  std::mutex mutex_;
  /// The latest first.
  std::list<Block> kept_;
  std::unordered_map<void*, Block> in_use_;
  std::size_t bytes_kept_ = 0;
  std::size_t bytes_in_use_ = 0;
  std::size_t most_in_use_ = 0;
};

class CachingAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    if (free_lists.users == 0 || bytes == 0) return c10::GetDefaultCPUAllocator()->allocate(bytes);
    if (bytes > block_sizes.back()) {
      void* data = LargeBlocks::get().take(bytes);
      return {data, data, &LargeBlocks::give_back, c10::kCPU};
    }
    const std::size_t size_class = std::ranges::lower_bound(block_sizes, bytes) - block_sizes.begin();
    void* data = free_lists.take(size_class);
    if (!data) data = c10::alloc_cpu(block_sizes[size_class]);
    return {data, data, deleters[size_class], c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &LargeBlocks::give_back; }
  void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }
};

/// LibTorch has one allocator for all threads, which is this one as long as any has a cache.
void count_caches(int change) {
  static auto* const caching = new CachingAllocator;  // Storages point to it for good.
  static std::mutex mutex;
  static int caches = 0;
  const std::scoped_lock lock(mutex);
  caches += change;
  if (caches == 0) LargeBlocks::get().clear();
  c10::Allocator* const ordinary = c10::GetDefaultCPUAllocator();
  if (c10::GetCPUAllocator() == (caches > 0 ? ordinary : caching))
    c10::SetCPUAllocator(caches > 0 ? caching : ordinary);
}

}  // namespace

MemoryCache::MemoryCache() {
  if (free_lists.users++ == 0) count_caches(1);
}

MemoryCache::~MemoryCache() {
  if (--free_lists.users > 0) return;
  free_lists.clear();
  count_caches(-1);
}

}  // namespace fulgur::detail
