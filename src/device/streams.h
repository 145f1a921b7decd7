#pragma once

// Giving a device work without waiting for it.

#include <ATen/core/Tensor.h>

#include "libtorch/device_runtime.h"

namespace fulgur::detail {

/// The values of a CPU tensor in pinned memory that nobody else can change: `tensor` itself if it is such.
at::Tensor pinned(at::Tensor tensor);

/// `tensor` on `device`. A copy from the CPU is only started, on the current stream, if the device allows. The caller
/// may change `tensor` at once; one that gives up its only reference may save a copy.
at::Tensor upload(at::Tensor tensor, at::Device device);

}  // namespace fulgur::detail
