#include "device/streams.h"

#include <ATen/ATen.h>

#include "device/capabilities.h"

namespace fulgur::detail {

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

}  // namespace fulgur::detail
