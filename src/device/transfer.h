#pragma once

#include <memory>
#include <optional>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Stream.h>

#include <fulgur/device/modes.h>
#include <fulgur/state/state.h>

namespace torch::nn {
class Module;
}

namespace fulgur::detail {

/// Brings a module and its batches to a device, and into a memory format. When it ends, the module goes back to the
/// device that it came from.
class Transfer {
 public:
  Transfer(at::Device device, MemoryFormat format);
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer();

  /// Comes first.
  void bring(torch::nn::Module& module);

  /// Makes an optimizer's state follow the module's parameters, now and on their way back.
  void bring_along(std::shared_ptr<Stateful> optimizer);

  bool changes_batches() const { return !device_.is_cpu() || format_ != MemoryFormat::Preserve; }

  /// Doesn't wait: the host runs ahead of a GPU, so the copy overlaps the work on the batch before. `tensor` may be
  /// changed at once.
  at::Tensor bring(const at::Tensor& tensor) const;

 private:
  at::Tensor on_device(const at::Tensor& tensor) const;
  at::Tensor copy_aside(const at::Tensor& tensor) const;
  at::Tensor laid_out(const at::Tensor& tensor) const;

  at::Device device_;
  MemoryFormat format_;
  c10::OptionalDeviceGuard current_device_;
  std::optional<c10::Stream> side_stream_;
  torch::nn::Module* moved_ = nullptr;
  std::vector<std::shared_ptr<Stateful>> followers_;
  at::Device home_ = at::kCPU;
};

/// Starts to copy a CPU tensor to a CUDA device, on the current stream. `tensor` may be changed at once.
at::Tensor start_upload(const at::Tensor& tensor, at::Device device);

/// Returns once `device` has done all that it was given.
void wait_for(at::Device device);

}  // namespace fulgur::detail
