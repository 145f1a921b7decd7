#pragma once

// Giving a device work without waiting for it.

#include <optional>

#include <ATen/core/Tensor.h>
#include <c10/core/StreamGuard.h>

namespace fulgur::detail {

/// This thread's current stream on `device`.
c10::Stream current_stream(at::Device device);

/// What `waiting` is given from now on starts after all that `other` has been given so far.
void order_after(c10::Stream waiting, c10::Stream other);

/// Returns once `device` has done all that it was given.
void wait_for(at::Device device);

/// The values of a CPU tensor in pinned memory that nobody else can change: `tensor` itself if it is such.
at::Tensor pinned(at::Tensor tensor);

/// `tensor` on `device`. A copy from the CPU is only started, on the current stream, if the device allows. The caller
/// may change `tensor` at once; one that gives up its only reference may save a copy.
at::Tensor upload(at::Tensor tensor, at::Device device);

/// While it lives, `stream` and its device are current. Its work is ordered between what the stream that it displaces
/// is given before and after.
class StreamScope {
 public:
  explicit StreamScope(c10::Stream stream);
  StreamScope(const StreamScope&) = delete;
  StreamScope& operator=(const StreamScope&) = delete;
  ~StreamScope();

 private:
  c10::Stream displaced_;
  c10::StreamGuard guard_;
};

}  // namespace fulgur::detail
