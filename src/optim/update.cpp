#include "optim/update.h"

#include <algorithm>

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include "base/messages.h"

namespace fulgur::detail {
namespace {

/// The fused kernels walk memory without looking at strides, so another layout gives silently wrong updates.
at::Tensor laid_out_like(const at::Tensor& param, const at::Tensor& tensor) {
  const bool fits =
      tensor.strides() == param.strides() && tensor.dtype() == param.dtype() && tensor.device() == param.device();
  return fits ? tensor : at::empty_like(param).copy_(tensor);
}

bool can_fuse(const at::Tensor& param) {
  return (param.is_cpu() || param.is_cuda() || param.is_mps()) && param.is_floating_point() &&
         param.layout() == at::kStrided && param.grad().layout() == at::kStrided &&
         param.is_non_overlapping_and_dense();
}

const at::Tensor& step_on(const optim::Slot& slot, at::Device device) {
  at::Tensor& step = slot.state["step"];
  if (!step.defined()) step = at::zeros({}, at::device(device).dtype(at::kFloat));
  if (step.device() != device) step = step.to(device);
  return step;
}

}  // namespace

at::Tensor& state_tensor(const optim::Slot& slot, std::string_view name, double initial) {
  const auto found = slot.state.find(name);
  if (found == slot.state.end()) {
    at::Tensor fresh = at::empty_like(slot.param);
    as_real(fresh).fill_(initial);
    return slot.state.emplace(name, std::move(fresh)).first->second;
  }
  require(found->second.sizes() == slot.param.sizes(),
          "The optimizer's {:?} has the shape {}, but its parameter {}. Give the optimizer the parameters in the order "
          "that it had when its state was saved.",
          name, found->second.sizes(), slot.param.sizes());
  if (slot.param.is_non_overlapping_and_dense()) found->second = laid_out_like(slot.param, found->second);
  return found->second;
}

// An op would cost more than updating a small parameter does.
double count_step(const optim::Slot& slot) { return ++*step_on(slot, at::kCPU).mutable_data_ptr<float>(); }

at::Tensor effective_gradient(const optim::Slot& slot, bool maximize, double weight_decay) {
  at::Tensor grad = maximize ? -slot.param.grad() : slot.param.grad();
  if (weight_decay == 0) return grad;
  require(!grad.is_sparse(), "Weight decay can't be added to a sparse gradient. Set weight_decay to 0 for its group.");
  return grad.add(slot.param, weight_decay);
}

at::Tensor as_real(const at::Tensor& tensor) {
  return tensor.is_complex() ? at::view_as_real(tensor.resolve_conj()) : tensor;
}

void require_dense_gradient(const optim::Slot& slot, std::string_view optimizer) {
  require(!slot.param.grad().is_sparse(),
          "{}: a gradient is sparse. Use SGD or Adagrad for that parameter, or turn the embedding's sparse option off.",
          optimizer);
}

std::vector<at::Tensor> Bucket::state(std::string_view name) const {
  std::vector<at::Tensor> tensors;
  tensors.reserve(slots.size());
  for (const optim::Slot& slot : slots) tensors.push_back(state_tensor(slot, name));
  return tensors;
}

std::vector<at::Tensor> Bucket::count_steps() const {
  const at::Device device = params.front().device();
  std::vector<at::Tensor> steps;
  steps.reserve(slots.size());
  for (const optim::Slot& slot : slots) steps.push_back(step_on(slot, device));
  if (device.is_cpu()) {
    for (const optim::Slot& slot : slots) count_step(slot);
  } else {
    at::_foreach_add_(steps, 1);
  }
  return steps;
}

Buckets sort_into_buckets(const std::vector<optim::Slot>& slots, bool fuse) {
  Buckets buckets;
  for (const optim::Slot& slot : slots) {
    const at::Tensor& param = slot.param;
    if (!fuse || !can_fuse(param)) {
      buckets.plain.push_back(slot);
      continue;
    }
    const auto found = std::ranges::find_if(buckets.fused, [&](const Bucket& bucket) {
      return bucket.params[0].dtype() == param.dtype() && bucket.params[0].device() == param.device();
    });
    Bucket& bucket = found == buckets.fused.end() ? buckets.fused.emplace_back() : *found;
    bucket.slots.push_back(slot);
    bucket.params.push_back(param);
    bucket.grads.push_back(laid_out_like(param, param.grad()));
    // The kernels don't, and autograd would then miss a backward pass through weights that have since changed.
    param.unsafeGetTensorImpl()->bump_version();
  }
  return buckets;
}

}  // namespace fulgur::detail
