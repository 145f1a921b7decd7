#include "loops/buffer_backup.h"

#include <ATen/ATen.h>
#include <torch/nn/module.h>

#include "state/deferred.h"

namespace fulgur::detail {

void BufferBackup::take(const torch::nn::Module& module) {
  const at::NoGradGuard no_grad;
  buffers_ = module.buffers();
  std::erase_if(buffers_, [](const at::Tensor& buffer) {
    return !buffer.defined() || buffer.layout() != at::kStrided || Deferred::of(buffer);
  });
  copies_.resize(buffers_.size());
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    const bool fits = copies_[i].defined() && copies_[i].sizes() == buffers_[i].sizes() &&
                      copies_[i].options().type_equal(buffers_[i].options());
    fits ? copies_[i].copy_(buffers_[i]) : copies_[i] = buffers_[i].clone();
  }
}

void BufferBackup::restore_if(const DeviceScalar& is_wanted) {
  const std::vector<at::Tensor> buffers = std::exchange(buffers_, {});
  if (is_wanted.is_known_as(0)) return;
  const at::Tensor& flag = is_wanted.on_device();
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const at::Tensor now = buffers[i].variable_data();
    if (now.sizes() == copies_[i].sizes())
      now.copy_(flag.defined() ? at::where(flag.to(now.device()) != 0, copies_[i], now) : copies_[i]);
  }
}

}  // namespace fulgur::detail
