#include "device/transfer.h"

#include <ATen/ATen.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/nn/module.h>

#include "base/messages.h"

namespace fulgur::detail {

namespace {

/// Up to this size CUDA takes ordinary memory along with the command to copy it, which leaves nothing to overlap.
constexpr std::size_t most_bytes_inline = 64U << 10U;

/// Loading puts each state beside its parameter.
void follow_parameters(Stateful& optimizer) { optimizer.load_state_dict(optimizer.state_dict()); }

}  // namespace

Transfer::Transfer(at::Device device, MemoryFormat format) : device_(device), format_(format) {
  if (!device_.is_cpu()) current_device_.reset_device(device_);
}

Transfer::~Transfer() {
  try {
    if (!moved_) return;
    moved_->zero_grad();
    moved_->to(home_);
    for (const auto& optimizer : followers_) follow_parameters(*optimizer);
  } catch (const std::exception& error) {
    print_message("fulgur: warning: the module stays on its device: ", error.what());
  }
}

void Transfer::bring(torch::nn::Module& module) {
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

void Transfer::bring_along(std::shared_ptr<Stateful> optimizer) {
  if (moved_) follow_parameters(*followers_.emplace_back(std::move(optimizer)));
}

at::Tensor Transfer::bring(const at::Tensor& tensor) const { return laid_out(on_device(tensor)); }

at::Tensor Transfer::on_device(const at::Tensor& tensor) const {
  if (!side_stream_ || !tensor.is_cpu() || tensor.layout() != at::kStrided) return tensor.to(device_);
  return tensor.nbytes() <= most_bytes_inline ? start_upload(tensor, device_) : copy_aside(tensor);
}

at::Tensor Transfer::copy_aside(const at::Tensor& tensor) const {
  const c10::StreamGuard aside(*side_stream_);
  at::Tensor copy = start_upload(tensor, device_);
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

// A larger copy returns early only from pinned memory. That is read later, and so can't be the caller's own.
at::Tensor start_upload(const at::Tensor& tensor, at::Device device) {
  const bool is_read_at_once = tensor.nbytes() <= most_bytes_inline && !tensor.is_pinned();
  const at::Tensor source =
      is_read_at_once ? tensor : at::empty_like(tensor, tensor.options().pinned_memory(true)).copy_(tensor);
  return source.to(device, source.scalar_type(), /*non_blocking=*/true);
}

void wait_for(at::Device device) {
  if (!device.is_cpu()) c10::impl::VirtualGuardImpl(device.type()).synchronizeDevice(device.index());
}

}  // namespace fulgur::detail
