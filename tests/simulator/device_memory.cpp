#include "simulator/device_memory.h"

#include <cstring>
#include <map>

#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/alloc_cpu.h>

#include "simulator/graph.h"
#include "simulator/runtime.h"
#include "simulator/timeline.h"

namespace fulgur::simulator {
namespace {

using c10::CachingDeviceAllocator::DeviceStats;

/// What a process takes on a GPU just by using it, and the units in which it takes and hands out the rest.
constexpr std::int64_t context_bytes = 16 * mib;
constexpr std::int64_t segment_bytes = 2 * mib;
constexpr std::int64_t block_bytes = 512;

std::int64_t round_up(std::int64_t bytes, std::int64_t unit) { return (bytes + unit - 1) / unit * unit; }

/// From the host's address to the device's, and back. With bit 62 set, an address is not canonical on x86-64.
void* flip(const void* address) {
  constexpr std::uintptr_t bit = std::uintptr_t{1} << 62U;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return address ? reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(address) ^ bit) : nullptr;
}

thread_local Pool* current_pool = nullptr;

struct Block {
  std::shared_ptr<void> data;
  std::int64_t bytes;
  int device;
  /// The stream that may reuse the block as soon as it is freed, and those that `record_stream` has named.
  int home;
  std::array<bool, stream_count> recorded{};
  Usage usage{};
};

class Allocator final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(std::size_t size) override {
    const auto locked = lock();
    const int device = current_device();
    if (size == 0) return {nullptr, device_at(device)};
    const auto bytes = static_cast<std::int64_t>(size);
    reserve(device, bytes);
    auto* block = new Block{{c10::alloc_cpu(size), c10::free_cpu}, bytes, device, current_stream(device)};
    blocks_[block->data.get()] = block;
    if (current_pool) current_pool->push_back(block->data);
    count(*block, &c10::CachingAllocator::Stat::increase);
    return {flip(block->data.get()), block, &release, device_at(device)};
  }

  static Block* block_of(const c10::DataPtr& pointer) { return pointer.cast_context<Block>(&release); }

  /// The same by its address, which also finds the block of a tensor that only borrows it.
  Block* block_at(const void* address) const {
    const auto after = blocks_.upper_bound(flip(address));
    Block* const block = after == blocks_.begin() ? nullptr : std::prev(after)->second;
    return block && flip(address) < static_cast<std::byte*>(block->data.get()) + block->bytes ? block : nullptr;
  }

  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    std::memcpy(flip(to), flip(from), bytes);
  }

  void recordStream(const c10::DataPtr& pointer, c10::Stream stream) override {
    const auto locked = lock();
    if (Block* block = block_of(pointer)) block->recorded.at(number_of(stream)) = true;
  }

  void emptyCache(c10::MempoolId_t /*pool*/) override {
    forbid_in_capture("freeing memory");
    const auto locked = lock();
    for (int device = 0; device < device_count(); ++device) {
      if (has_context(device)) set_reserved(device, round_up(allocated(device), segment_bytes));
    }
  }

  bool initialized() override { return true; }

  DeviceStats getDeviceStats(c10::DeviceIndex device) override {
    const auto locked = lock();
    return stats_.at(device);
  }

  void resetAccumulatedStats(c10::DeviceIndex device) override {
    reset(device, &c10::CachingAllocator::Stat::reset_accumulated);
  }

  void resetPeakStats(c10::DeviceIndex device) override { reset(device, &c10::CachingAllocator::Stat::reset_peak); }

  std::pair<std::size_t, std::size_t> getMemoryInfo(c10::DeviceIndex device) override {
    return {free_bytes(device), machine().bytes_per_gpu};
  }

  void need_some_context() {
    for (int device = 0; device < device_count(); ++device) {
      if (has_context(device)) return;
    }
    set_reserved(current_device(), 0);
  }

 private:
  static void release(void* context);
  static bool has_context(int device) { return this_process().bytes.at(gpu_behind(device)) > 0; }
  static std::int64_t free_bytes(int device) {
    return machine().bytes_per_gpu - machine().bytes_in_use(gpu_behind(device));
  }

  std::int64_t allocated(int device) const { return stats_.at(device).allocated_bytes[0].current; }
  std::int64_t reserved(int device) const { return stats_.at(device).reserved_bytes[0].current; }

  void reserve(int device, std::int64_t bytes) {
    if (!has_context(device)) set_reserved(device, 0);
    const std::int64_t needed = round_up(allocated(device) + bytes, segment_bytes);
    if (needed <= reserved(device)) return;
    if (needed - reserved(device) <= free_bytes(device)) return set_reserved(device, needed);
    ++stats_.at(device).num_ooms;
    C10_THROW_ERROR(OutOfMemoryError, c10::str("Simulated GPU ", device, " is out of memory. Tried to allocate ", bytes,
                                               " bytes, and ", free_bytes(device), " are free."));
  }

  void set_reserved(int device, std::int64_t bytes) {
    c10::CachingAllocator::Stat& stat = stats_.at(device).reserved_bytes[0];
    bytes > stat.current ? stat.increase(bytes - stat.current) : stat.decrease(stat.current - bytes);
    this_process().bytes.at(gpu_behind(device)) = context_bytes + bytes;
  }

  void count(const Block& block, auto change) {
    DeviceStats& stats = stats_.at(block.device);
    for (auto* blocks : {&stats.active, &stats.allocation}) std::invoke(change, blocks->front(), 1);
    for (auto* bytes : {&stats.active_bytes, &stats.allocated_bytes})
      std::invoke(change, bytes->front(), round_up(block.bytes, block_bytes));
    std::invoke(change, stats.requested_bytes.front(), block.bytes);
  }

  void reset(int device, auto part) {
    const auto locked = lock();
    DeviceStats& stats = stats_.at(device);
    for (auto* kept : {&stats.active, &stats.active_bytes, &stats.allocated_bytes, &stats.allocation,
                       &stats.requested_bytes, &stats.reserved_bytes})
      std::invoke(part, kept->front());
  }

  std::array<DeviceStats, most_gpus> stats_;
  std::map<const void*, Block*> blocks_;
};

Allocator& allocator() {
  static auto* const one = new Allocator;
  return *one;
}

void Allocator::release(void* context) {
  const auto locked = lock();
  const std::unique_ptr<Block> block(static_cast<Block*>(context));
  Clock used = block->usage.read;
  used.join(block->usage.written);
  for (int stream = 0; stream < stream_count; ++stream) {
    if (block->recorded.at(stream)) used.ticks.at(stream) = 0;
  }
  Clock before_reuse = timeline().of(block->home);
  before_reuse.join(timeline().host());
  if (!before_reuse.covers(used)) fault("a tensor was freed while another stream uses it: record_stream is missing.");
  allocator().count(*block, &c10::CachingAllocator::Stat::decrease);
  allocator().blocks_.erase(block->data.get());
}

}  // namespace

c10::DeviceAllocator& device_allocator() { return allocator(); }

void need_some_context() { allocator().need_some_context(); }

void allocate_from(Pool* pool) { current_pool = pool; }

std::weak_ptr<void> memory_of(const at::Tensor& tensor) {
  const Block* block = allocator().block_at(tensor.storage().data());
  return block ? block->data : nullptr;
}

void note_access(const at::Tensor& tensor, bool writes, int stream, std::string_view op) {
  if (tensor.storage().nbytes() == 0) return;
  Block* const block = allocator().block_at(tensor.storage().data());
  if (!block) fault(c10::str(op, " uses memory that has been freed."));
  if (writes) before_write(stream, tensor);
  if (!is_capturing(stream)) timeline().access(block->usage, writes, stream, op);
}

at::Tensor host_view(const at::Tensor& tensor) {
  c10::Storage bytes({}, tensor.storage().nbytes(), c10::DataPtr(flip(tensor.storage().data()), c10::kCPU),
                     c10::GetDefaultCPUAllocator(), /*resizable=*/true);
  at::Tensor host = at::detail::make_tensor<c10::TensorImpl>(
      std::move(bytes), c10::DispatchKeySet(c10::DispatchKey::CPU), tensor.dtype());
  host.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(), tensor.storage_offset());
  host._set_conj(tensor.is_conj());
  host._set_neg(tensor.is_neg());
  return host;
}

void take_over(const at::Tensor& tensor, const at::Tensor& host) {
  if (tensor.sizes() != host.sizes() || tensor.strides() != host.strides() ||
      tensor.storage_offset() != host.storage_offset())
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(host.sizes(), host.strides(), host.storage_offset());
  if (host.storage().nbytes() == 0 || flip(tensor.storage().data()) == host.storage().data()) return;
  grow(tensor, host.storage().nbytes());
  std::memcpy(flip(tensor.storage().data()), host.storage().data(), host.storage().nbytes());
}

void grow(const at::Tensor& tensor, std::size_t bytes) {
  const c10::Storage& storage = tensor.storage();
  if (bytes <= storage.nbytes()) return;
  const c10::DeviceGuard on_its_device(tensor.device());
  c10::DataPtr larger = allocator().allocate(bytes);
  if (storage.nbytes() > 0) allocator().copy_data(larger.get(), storage.data(), storage.nbytes());
  storage.set_data_ptr_noswap(std::move(larger));
  storage.set_nbytes(bytes);
}

}  // namespace fulgur::simulator
