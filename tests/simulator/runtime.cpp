#include "simulator/runtime.h"

#include <algorithm>

#include "driver/gpus.h"
#include "simulator/device_memory.h"
#include "simulator/timeline.h"

namespace fulgur::simulator {
namespace {

/// Each device has its default stream, then the pool, then the reserved ones.
constexpr int pooled_streams = 3;

thread_local int device_now = 0;
thread_local std::array<int, most_gpus> stream_now{};

/// CUDA reads the variable once.
const std::vector<int>& visible_gpus() {
  static const auto* const gpus = [] {
    auto* found = new std::vector(test::visible_test_gpus());
    std::erase_if(*found, [](int gpu) { return gpu >= most_gpus; });
    if (device_type() == c10::kMPS) *found = {0};
    return found;
  }();
  return *gpus;
}

c10::Stream stream_at(int device, int id) { return c10::Stream(c10::Stream::UNSAFE, device_at(device), id); }

Clock& point_of(void* event) { return *static_cast<Clock*>(event); }

class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return device_type(); }
  c10::DeviceIndex deviceCount() const noexcept override { return static_cast<c10::DeviceIndex>(device_count()); }
  c10::Device getDevice() const override { return device_at(device_now); }
  void uncheckedSetDevice(c10::Device device) const noexcept override { device_now = or_current(device.index()); }

  void setDevice(c10::Device device) const override {
    TORCH_CHECK(or_current(device.index()) < device_count(), "invalid device ordinal: ", device);
    uncheckedSetDevice(device);
  }

  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device earlier = getDevice();
    setDevice(device);
    return earlier;
  }

  c10::Stream getStream(c10::Device device) const override {
    return stream_at(or_current(device.index()), stream_now.at(or_current(device.index())));
  }

  c10::Stream getDefaultStream(c10::Device device) const override { return stream_at(or_current(device.index()), 0); }

  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*urgent*/) const override {
    TORCH_CHECK(type() != c10::kMPS, "Backend doesn't support acquiring a stream from pool.");
    static std::atomic<int> handed_out;
    return stream_at(or_current(device.index()), 1 + handed_out++ % pooled_streams);
  }

  c10::Stream getNewStream(c10::Device device, int /*priority*/) const override {
    return getStreamFromGlobalPool(device, false);
  }

  c10::Stream exchangeStream(c10::Stream stream) const override {
    const int device = or_current(stream.device_index());
    return stream_at(device, std::exchange(stream_now.at(device), static_cast<int>(stream.id())));
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex device, c10::EventFlag) const override {
    TORCH_CHECK(device < 0 || device == stream.device_index(), "An event was recorded on two devices.");
    const auto locked = lock();
    if (!*event) *event = new Clock;
    point_of(*event) = timeline().of(number_of(stream));
  }

  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override { delete static_cast<Clock*>(event); }

  void block(void* event, const c10::Stream& stream) const override {
    const auto locked = lock();
    if (event) timeline().make_wait(number_of(stream), point_of(event));
  }

  bool queryEvent(void* event) const override {
    const auto locked = lock();
    return event == nullptr || timeline().query(point_of(event));
  }

  bool queryStream(const c10::Stream& stream) const override {
    const auto locked = lock();
    return timeline().query(timeline().of(number_of(stream)));
  }

  void synchronizeEvent(void* event) const override {
    const auto locked = lock();
    if (event) timeline().host_waits(point_of(event), "synchronizing an event");
  }

  void synchronizeStream(const c10::Stream& stream) const override {
    const auto locked = lock();
    timeline().host_waits(timeline().of(number_of(stream)), "synchronizing a stream");
  }

  void synchronizeDevice(c10::DeviceIndex device) const override {
    const auto locked = lock();
    Clock all;
    for (int id = 0; id < streams_per_device; ++id)
      all.join(timeline().of(number_of(stream_at(or_current(device), id))));
    timeline().host_waits(all, "synchronizing a device");
  }

  void recordDataPtrOnStream(const c10::DataPtr& pointer, const c10::Stream& stream) const override {
    device_allocator().recordStream(pointer, stream);
  }
};

}  // namespace

c10::DeviceType device_type() {
  constexpr std::array types{c10::kCUDA, c10::kMPS, c10::kPrivateUse1};
  return types.at(static_cast<std::size_t>(machine().kind));
}

c10::DispatchKey dispatch_key() { return c10::computeDispatchKey(std::nullopt, c10::kStrided, device_type()); }

int device_count() { return static_cast<int>(visible_gpus().size()); }

c10::Device device_at(int index) { return {device_type(), static_cast<c10::DeviceIndex>(index)}; }

int gpu_behind(int device) { return visible_gpus().at(device); }

int current_device() { return device_now; }

int current_stream(int device) { return number_of(device_guard().getStream(device_at(device))); }

int number_of(c10::Stream stream) {
  return or_current(stream.device_index()) * streams_per_device + static_cast<int>(stream.id());
}

int reserved_stream(int device, int which) {
  constexpr int first = 1 + pooled_streams;
  return number_of(stream_at(device, first + which % (streams_per_device - first)));
}

const c10::impl::DeviceGuardImplInterface& device_guard() {
  static const auto* const guard = new Guard;
  return *guard;
}

}  // namespace fulgur::simulator
