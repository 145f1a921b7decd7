#include "device/transfer.h"

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/nn/module.h>

#include "base/messages.h"

namespace fulgur::detail {

Transfer::~Transfer() {
  try {
    if (!moved_) return;
    moved_->zero_grad();
    moved_->to(home_);
  } catch (const std::exception& error) {
    print_message("fulgur: warning: the module stays on its device: ", error.what());
  }
}

void Transfer::bring(torch::nn::Module& module) {
  if (!device_.is_cpu()) current_device_.reset_device(device_);
  if (device_.is_cuda()) side_stream_ = c10::impl::VirtualGuardImpl(device_.type()).getStreamFromGlobalPool(device_);
  const at::NoGradGuard no_grad;
  std::vector<at::Tensor> tensors = module.parameters();
  std::ranges::move(module.buffers(), std::back_inserter(tensors));
  const auto elsewhere = std::ranges::find_if(tensors, [&](const at::Tensor& one) { return one.device() != device_; });
  if (elsewhere != tensors.end()) {
    home_ = elsewhere->device();
    moved_ = &module;
    module.to(device_);
  }
  for (const at::Tensor& tensor : tensors) {
    if (const at::Tensor changed = laid_out(tensor); !changed.is_same(tensor)) tensor.set_data(changed);
  }
}

at::Tensor Transfer::bring(const at::Tensor& tensor) const {
  const bool can_overlap = side_stream_ && tensor.is_cpu() && tensor.layout() == at::kStrided;
  return laid_out(can_overlap ? copy_aside(tensor) : tensor.to(device_));
}

at::Tensor Transfer::copy_aside(const at::Tensor& tensor) const {
  const c10::StreamGuard aside(*side_stream_);
  // Only from pinned memory does a copy return before it is done.
  at::Tensor copy = tensor.contiguous().pin_memory().to(device_, tensor.scalar_type(), /*non_blocking=*/true);
  c10::Event arrived(device_.type());
  arrived.record(*side_stream_);
  arrived.block(aside.original_stream());
  copy.record_stream(aside.original_stream());  // Or the side stream would reuse its memory too early.
  return copy;
}

// With one channel a tensor counts as contiguous in both formats, and only `to` changes the strides that kernels go by.
at::Tensor Transfer::laid_out(const at::Tensor& tensor) const {
  const bool is_image = (tensor.dim() == 4 || tensor.dim() == 5) && tensor.layout() == at::kStrided;
  if (format_ == MemoryFormat::Preserve || !is_image) return tensor;
  return tensor.to(tensor.options(), false, false,
                   tensor.dim() == 4 ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::ChannelsLast3d);
}

void wait_for(at::Device device) {
  if (!device.is_cpu()) c10::impl::VirtualGuardImpl(device.type()).synchronizeDevice(device.index());
}

}  // namespace fulgur::detail
