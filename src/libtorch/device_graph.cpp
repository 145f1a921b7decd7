#include "libtorch/device_graph.h"

#include <c10/core/CachingDeviceAllocator.h>

#include "base/messages.h"
#include "launch/environment.h"
#include "libtorch/device_runtime.h"

#if __has_include(<ATen/core/GraphImplInterface.h>)
#include <ATen/core/GraphImplInterface.h>
#define FULGUR_HAS_GRAPHS
#endif

namespace fulgur::detail {

#ifdef FULGUR_HAS_GRAPHS

struct DeviceGraph::Backend {
  std::unique_ptr<at::GraphImplInterface> graph;
  /// The default stream can't be captured. Graphs that share a pool need the same one, or they share no block.
  c10::Stream stream;
};

bool DeviceGraph::exists_on(at::Device device) {
  return at::has_graph_impl(device.type()) && variable("FULGUR_GRAPHS") != "0";
}

void DeviceGraph::capture(c10::function_ref<void()> code, const DeviceGraph* earlier) {
  const c10::Stream stream = earlier ? earlier->backend_->stream : side_stream(device_);
  backend_ = std::make_unique<Backend>(at::create_graph_impl(device_.type()), stream);
  at::GraphImplInterface& graph = *backend_->graph;
  const StreamScope on_it(stream);
  // In the global mode, a loader's worker that pins memory meanwhile would break the capture.
  graph.capture_begin(earlier ? earlier->backend_->graph->pool() : at::MempoolId_t(0, 0),
                      at::GraphCaptureMode::ThreadLocal);
  try {
    code();
  } catch (...) {
    try {
      graph.capture_end();
    } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): it has ended, and only says that it was broken
    }
    throw;
  }
  graph.capture_end();
}

void DeviceGraph::launch() { backend_->graph->replay(); }

#else

struct DeviceGraph::Backend {};

bool DeviceGraph::exists_on(at::Device /*device*/) { return false; }

void DeviceGraph::capture(c10::function_ref<void()> /*code*/, const DeviceGraph* /*earlier*/) {
  fail("this LibTorch has no graphs for {}.", device_.str());
}

void DeviceGraph::launch() {}

#endif

void DeviceGraph::make_room(at::Device device) {
  if (auto* allocator = dynamic_cast<c10::DeviceAllocator*>(c10::GetAllocator(device.type()))) allocator->emptyCache();
}

DeviceGraph::DeviceGraph(at::Device device) : device_(device) {}
DeviceGraph::DeviceGraph(DeviceGraph&&) noexcept = default;
DeviceGraph& DeviceGraph::operator=(DeviceGraph&&) noexcept = default;
DeviceGraph::~DeviceGraph() = default;

}  // namespace fulgur::detail
