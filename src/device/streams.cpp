#include "device/streams.h"

#include <ATen/ATen.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "base/messages.h"
#include "device/capabilities.h"

namespace fulgur::detail {

c10::Stream current_stream(at::Device device) { return c10::impl::VirtualGuardImpl(device.type()).getStream(device); }

void order_after(c10::Stream waiting, c10::Stream other) {
  if (waiting == other) return;
  c10::Event event(other.device_type());
  event.record(other);
  event.block(waiting);
}

void wait_for(at::Device device) {
  if (!device.is_cpu()) c10::impl::VirtualGuardImpl(device.type()).synchronizeDevice(device.index());
}

at::Tensor pinned(at::Tensor tensor) {
  // A storage without an allocator shows somebody else's memory.
  const bool is_ours =
      tensor.use_count() == 1 && tensor.storage().use_count() == 1 && tensor.storage().allocator() != nullptr;
  if (is_ours && tensor.is_pinned() && tensor.is_non_overlapping_and_dense()) return tensor;
  return at::empty_like(tensor, tensor.options().pinned_memory(true)).copy_(tensor);
}

at::Tensor upload(at::Tensor tensor, at::Device device) {
  const Capabilities& can = capabilities_of(device);
  if (!can.streams || !tensor.is_cpu() || tensor.layout() != at::kStrided) return tensor.to(device);
  // Pinned memory is read later, however small it is.
  if (tensor.nbytes() > can.inline_upload_bytes || tensor.is_pinned()) tensor = pinned(std::move(tensor));
  return tensor.to(device, tensor.scalar_type(), /*non_blocking=*/true);
}

StreamScope::StreamScope(c10::Stream stream) : displaced_(current_stream(stream.device())), guard_(stream) {
  order_after(stream, displaced_);
}

StreamScope::~StreamScope() {
  try {
    order_after(displaced_, guard_.current_stream());
  } catch (const std::exception& error) {
    print_message("fulgur: warning: the device has failed: ", error.what());
  }
}

}  // namespace fulgur::detail
