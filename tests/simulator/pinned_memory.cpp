#include "simulator/pinned_memory.h"

#include <map>

#include "simulator/device_memory.h"
#include "simulator/timeline.h"

namespace fulgur::simulator {
namespace {

constexpr int unprotected = PROT_READ | PROT_WRITE;

struct PinnedBlock {
  void protect(int wanted) {
    if (std::exchange(protection, wanted) != wanted) ::mprotect(data, bytes, wanted);
  }

  void protect_while_in_use() {
    const Clock& done = timeline().host();
    if (!done.covers(usage.written)) return protect(PROT_NONE);
    protect(done.covers(usage.read) ? unprotected : PROT_READ);
  }

  char* data;
  std::size_t bytes;
  Usage usage{};
  int protection = unprotected;
};

std::map<const void*, PinnedBlock>& blocks() {
  static auto* const by_address = new std::map<const void*, PinnedBlock>;
  return *by_address;
}

PinnedBlock* block_at(const void* address) {
  const auto after = blocks().upper_bound(address);
  if (after == blocks().begin()) return nullptr;
  PinnedBlock& block = std::prev(after)->second;
  return address < block.data + block.bytes ? &block : nullptr;
}

class PinnedAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    if (bytes == 0) return {nullptr, c10::kCPU};
    const auto locked = lock();
    need_some_context();
    if (::gettid() == ::getpid()) fulgur_simulator_controls.bytes_pinned_by_main += static_cast<std::int64_t>(bytes);
    void* data = ::mmap(nullptr, bytes, unprotected, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    TORCH_CHECK_WITH(OutOfMemoryError, data != MAP_FAILED, "There are no ", bytes, " bytes of pinned memory.");
    blocks().emplace(data, PinnedBlock{static_cast<char*>(data), bytes});
    return {data, data, &release, c10::kCPU};
  }

  void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }

 private:
  // A block may be freed during its copy: PyTorch's allocator holds it back until that is over.
  static void release(void* data) {
    const auto locked = lock();
    ::munmap(data, blocks().extract(data).mapped().bytes);
  }
};

}  // namespace

c10::Allocator& pinned_allocator() {
  static auto* const allocator = new PinnedAllocator;
  return *allocator;
}

bool is_pinned(const void* address) {
  const auto locked = lock();
  return block_at(address) != nullptr;
}

void copy_with_pinned(const void* address, bool writes, int stream, const std::function<void()>& copy) {
  PinnedBlock& block = *block_at(address);
  timeline().access(block.usage, writes, stream, "a copy");
  block.protect(unprotected);
  copy();
  block.protect_while_in_use();
}

void protect_pinned_memory() {
  for (auto& [address, block] : blocks()) block.protect_while_in_use();
}

const char* pinned_misuse(const void* address) {
  const PinnedBlock* block = block_at(address);
  if (!block) return nullptr;
  return block->protection == PROT_NONE ? "the host used a download before it had waited for it."
                                        : "the host changed pinned memory before it had waited for its upload.";
}

}  // namespace fulgur::simulator
