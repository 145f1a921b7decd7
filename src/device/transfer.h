#pragma once

#include <optional>

#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Stream.h>

#include <fulgur/device/modes.h>

namespace torch::nn {
class Module;
}

namespace fulgur::detail {

/// Brings a module and its batches to a device, and into a memory format. When it ends, the module goes back to the
/// device that it came from.
class Transfer {
 public:
  Transfer(at::Device device, MemoryFormat format) : device_(device), format_(format) {}
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer();

  /// Comes first.
  void bring(torch::nn::Module& module);

  bool changes_batches() const { return !device_.is_cpu() || format_ != MemoryFormat::Preserve; }

  /// Doesn't wait: the host runs ahead of a GPU, so the copy overlaps the work on the batch before.
  at::Tensor bring(const at::Tensor& tensor) const;

 private:
  at::Tensor copy_aside(const at::Tensor& tensor) const;
  at::Tensor laid_out(const at::Tensor& tensor) const;

  at::Device device_;
  MemoryFormat format_;
  c10::OptionalDeviceGuard current_device_;
  std::optional<c10::Stream> side_stream_;
  torch::nn::Module* moved_ = nullptr;
  at::Device home_ = at::kCPU;
};

/// Returns once `device` has done all that it was given.
void wait_for(at::Device device);

}  // namespace fulgur::detail
