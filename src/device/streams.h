#pragma once

// Giving a device work without waiting for it.

#include <ATen/ATen.h>

#include "device/capabilities.h"
#include "libtorch/device_runtime.h"

namespace fulgur::detail {

/// The values of a CPU tensor in pinned memory that nobody else can change: `tensor` itself if it is such.
inline at::Tensor pinned(at::Tensor tensor) {
  // A storage without an allocator shows somebody else's memory.
  const bool is_ours =
      tensor.use_count() == 1 && tensor.storage().use_count() == 1 && tensor.storage().allocator() != nullptr;
  if (is_ours && tensor.is_pinned() && tensor.is_non_overlapping_and_dense()) return tensor;
  return at::empty_like(tensor, tensor.options().pinned_memory(true)).copy_(tensor);
}

/// `tensor` on `device`. A copy from the CPU is only started, on the current stream, if the device allows. The caller
/// may change `tensor` at once; one that gives up its only reference may save a copy.
inline at::Tensor upload(at::Tensor tensor, at::Device device) {
  const Capabilities& can = capabilities_of(device);
  if (!can.streams || !tensor.is_cpu() || tensor.layout() != at::kStrided) return tensor.to(device);
  // Pinned memory is read later, however small it is.
  if (tensor.nbytes() > can.inline_upload_bytes || tensor.is_pinned()) tensor = pinned(std::move(tensor));
  return tensor.to(device, tensor.scalar_type(), /*non_blocking=*/true);
}

}  // namespace fulgur::detail
