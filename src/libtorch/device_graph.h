#pragma once

#include <memory>

#include <c10/core/Device.h>
#include <c10/util/FunctionRef.h>

namespace fulgur::detail {

/// A CUDA graph, or the like of it on another device: work that is noted once, and then launched as one.
class DeviceGraph {
 public:
  /// That takes a LibTorch with `at::accelerator::Graph`. `FULGUR_GRAPHS=0` hides them.
  static bool exists_on(at::Device device);
  /// Gives the memory that the allocator has cached back to the device.
  static void make_room(at::Device device);

  explicit DeviceGraph(at::Device device);
  DeviceGraph(DeviceGraph&&) noexcept;
  DeviceGraph& operator=(DeviceGraph&&) noexcept;
  ~DeviceGraph();

  /// Notes the work that `code` gives the device, in place of doing it. What it allocates comes from a pool that lasts
  /// as long as the graph: that of `earlier`, if that is always launched before this one. Throws if `code` waits for
  /// the device.
  void capture(c10::function_ref<void()> code, const DeviceGraph* earlier);
  /// On the current stream.
  void launch();

 private:
  struct Backend;
  at::Device device_;
  std::unique_ptr<Backend> backend_;
};

}  // namespace fulgur::detail
