#pragma once

#include <memory>
#include <optional>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Stream.h>

#include <fulgur/device/modes.h>
#include <fulgur/state/state.h>

#include "base/scope.h"

namespace torch::nn {
class Module;
}

namespace fulgur::detail {

/// Brings a module and its batches to a device, and into a memory format. When it ends, the module goes back to the
/// device that it came from.
class Transfer : NonCopyable {
 public:
  Transfer(at::Device device, MemoryFormat format);
  ~Transfer();

  /// Comes first.
  void bring(torch::nn::Module& module);

  /// Makes an optimizer's state follow the module's parameters, now and on their way back.
  void bring_along(std::shared_ptr<Stateful> optimizer);

  bool changes_batches() const { return !device_.is_cpu() || format_ != MemoryFormat::Preserve; }

  /// Doesn't wait: the host runs ahead of a GPU, so the copy overlaps the work on the batch before. See `upload`.
  at::Tensor bring(at::Tensor tensor) const;

  /// The stream that was current at the start, which does all of the run's work. Nothing on the CPU.
  const std::optional<c10::Stream>& stream() const { return stream_; }

 private:
  at::Tensor copy_aside(at::Tensor tensor) const;
  at::Tensor laid_out(const at::Tensor& tensor) const;

  at::Device device_;
  MemoryFormat format_;
  c10::OptionalDeviceGuard current_device_;
  std::optional<c10::Stream> stream_;
  std::optional<c10::Stream> side_stream_;
  torch::nn::Module* moved_ = nullptr;
  std::vector<std::shared_ptr<Stateful>> followers_;
  at::Device home_ = at::kCPU;
};

}  // namespace fulgur::detail
