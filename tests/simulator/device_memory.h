#pragma once

// The devices' memory. It is the host's, under addresses that the processor refuses, so that the host crashes on
// touching it.

#include <memory>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/core/CachingDeviceAllocator.h>

namespace fulgur::simulator {

c10::DeviceAllocator& device_allocator();

/// Gives the process a context on the current device unless it has one anywhere, as pinning memory does.
void need_some_context();

/// The memory that was allocated while graphs were captured. It lasts as long as they do, freed or not.
using Pool = std::vector<std::shared_ptr<void>>;
/// For this thread, until it is given null.
void allocate_from(Pool* pool);
/// Expires when the device has the tensor's memory back.
std::weak_ptr<void> memory_of(const at::Tensor& tensor);

/// Notes that the latest launch on `stream` reads or writes `tensor`.
void note_access(const at::Tensor& tensor, bool writes, int stream, std::string_view op);

/// A CPU tensor over the same bytes. If a kernel makes it grow, it gets memory of its own.
at::Tensor host_view(const at::Tensor& tensor);

/// Gives `tensor` the shape and the bytes of `host`.
void take_over(const at::Tensor& tensor, const at::Tensor& host);

/// Makes the storage of `tensor` at least this large.
void grow(const at::Tensor& tensor, std::size_t bytes);

}  // namespace fulgur::simulator
