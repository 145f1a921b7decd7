#include "optim/bucket.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "base/messages.h"
#include "device/capabilities.h"
#include "device/kinds.h"
#include "device/streams.h"
#include "libtorch/tensors.h"
#include "libtorch/version.h"
#include "optim/access.h"

namespace fulgur::detail {
namespace {

/// Whether it and its gradient can be walked as plain memory.
bool is_regular(const at::Tensor& param) {
  return param.layout() == at::kStrided && param.grad().layout() == at::kStrided &&
         param.is_non_overlapping_and_dense();
}

bool can_fuse(const at::Tensor& param, Fusion fusion) {
  if (fusion == Fusion::None || !param.is_floating_point() || !is_regular(param)) return false;
  const Capabilities& can = capabilities_of(param.device());
  if (fusion == Fusion::Adam) return can.fused_adam;
  return can.fused_sgd && (cpu_fuses_16_bit_sgd || !param.is_cpu() || param.element_size() > 2);
}

/// The fused kernels walk memory without looking at strides, so another layout gives silently wrong updates.
at::Tensor laid_out_like(const at::Tensor& param, const at::Tensor& tensor) {
  if (!is_regular(param) || tensor.layout() != at::kStrided) return tensor;
  if (!are_of_one_kind(param, tensor) || !is_laid_out_like(tensor, param)) return at::empty_like(param).copy_(tensor);
  return tensor.strides() == param.strides() ? tensor : tensor.as_strided(param.sizes(), param.strides());
}

at::Tensor as_real(const at::Tensor& tensor) {
  return tensor.is_complex() ? at::view_as_real(tensor.resolve_conj()) : tensor;
}

/// Each dense tensor's memory as one row.
Tensors rows_of(const Tensors& tensors) {
  Tensors rows;
  rows.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) rows.push_back(tensor.as_strided({tensor.numel()}, {1}));
  return rows;
}

std::vector<std::int64_t> lengths_of(const Tensors& tensors) {
  std::vector<std::int64_t> lengths(tensors.size());
  std::ranges::transform(tensors, lengths.begin(), &at::Tensor::numel);
  return lengths;
}

}  // namespace

std::vector<Bucket> Bucket::sort(const optim::Optimizer& optimizer, const std::vector<optim::Slot>& slots,
                                 Fusion fusion) {
  const at::Tensor& skip = OptimizerAccess::skip_flag(optimizer);
  std::vector<Bucket> buckets;
  for (const optim::Slot& slot : slots) {
    const at::Tensor& param = slot.param;
    const bool heeds_skip = skip.defined() && skip.device() == param.device() && is_regular(param);
    if (skip.defined() && !heeds_skip && skip.item<bool>()) continue;
    const bool fuses = can_fuse(param, fusion);
    // The CPU launches nothing, and does best to finish a parameter while that is in its cache.
    const bool shares = fuses || (!param.is_cpu() && is_regular(param));
    const auto found = std::ranges::find_if(buckets, [&](const Bucket& bucket) {
      return shares && bucket.is_open_ && are_of_one_kind(bucket.slots_.front().param, param);
    });
    Bucket& bucket = found == buckets.end() ? buckets.emplace_back(Bucket(fuses, shares)) : *found;
    if (heeds_skip) bucket.skip_ = skip;
    bucket.add(slot);
  }
  return buckets;
}

void Bucket::add(const optim::Slot& slot) {
  slots_.push_back(slot);
  params_.push_back(as_real(slot.param));
  grads_.push_back(as_real(laid_out_like(slot.param, slot.param.grad())));
  // The fused kernels don't, and autograd would then miss a backward pass through weights that have since changed.
  if (is_fused_) note_change(slot.param);
}

void Bucket::require_dense(std::string_view optimizer) const {
  require(!is_sparse(),
          "{}: a gradient is sparse. Use SGD or Adagrad for that parameter, or turn the embedding's sparse option off.",
          optimizer);
}

Tensors Bucket::effective_grads(bool maximize, double weight_decay) const {
  Tensors grads = maximize ? at::_foreach_neg(grads_) : grads_;
  if (weight_decay == 0) return grads;
  require(!is_sparse(), "Weight decay can't be added to a sparse gradient. Set weight_decay to 0 for its group.");
  return at::_foreach_add(grads, params_, weight_decay);
}

Tensors Bucket::state(std::string_view name, double initial) const {
  Tensors tensors;
  tensors.reserve(slots_.size());
  for (const auto& [param, state] : slots_) {
    auto found = state.find(name);
    if (found == state.end()) {
      found = state.emplace(name, at::empty_like(param)).first;
      as_real(found->second).fill_(initial);
    }
    require(found->second.sizes() == param.sizes(),
            "The optimizer's {:?} has the shape {}, but its parameter {}. Give the optimizer the parameters in the "
            "order that it had when its state was saved.",
            name, found->second.sizes(), param.sizes());
    tensors.push_back(as_real(found->second = laid_out_like(param, found->second)));
  }
  return tensors;
}

// No op chooses between two lists, so each is joined into one tensor.
void Bucket::unless_skipped(const std::vector<Tensors>& states, const std::function<void()>& update) const {
  if (!skip_) return update();
  Tensors rows = rows_of(params_);
  for (const Tensors& state : states) std::ranges::move(rows_of(state), std::back_inserter(rows));
  const at::Tensor before = at::cat(rows);
  update();
  at::Tensor chosen = at::cat(rows);
  at::where_out(chosen, skip_->to(at::kBool), before, chosen);
  at::_foreach_copy_(rows, chosen.split_with_sizes(lengths_of(rows)));
}

Tensors Bucket::count_step() const {
  const at::Device device = is_fused_ || skip_ ? params_.front().device() : at::kCPU;
  Tensors steps;
  steps.reserve(slots_.size());
  for (const optim::Slot& slot : slots_) {
    at::Tensor& step = slot.state["step"];
    if (!step.defined()) step = at::zeros({}, at::device(device).dtype(at::kFloat));
    if (step.device() != device) step = upload(step, device);
    // An op would cost more than updating a small parameter does.
    if (device.is_cpu()) ++*step.mutable_data_ptr<float>();
    steps.push_back(step);
  }
  if (skip_) {
    at::_foreach_add_(steps, 1 - *skip_);
  } else if (!device.is_cpu()) {
    at::_foreach_add_(steps, 1);
  }
  return steps;
}

at::Tensor Bucket::stacked_steps() const {
  Tensors steps;
  steps.reserve(slots_.size());
  for (const optim::Slot& slot : slots_) steps.push_back(slot.state.at("step"));
  return widened(at::stack(steps));
}

// A list of single numbers would take a launch for each.
Tensors Bucket::for_each_element(const at::Tensor& by_parameter) const {
  const std::vector<std::int64_t> lengths = lengths_of(params_);
  const at::Tensor all =
      by_parameter.to(params_.front().scalar_type())
          .repeat_interleave(upload(at::tensor(lengths), by_parameter.device()), 0, c10::sum_integers(lengths));
  Tensors parts = all.split_with_sizes(lengths);
  for (std::size_t i = 0; i < parts.size(); ++i)
    parts[i] = parts[i].as_strided(params_[i].sizes(), params_[i].strides());
  return parts;
}

std::vector<at::Scalar> Bucket::for_each_parameter(const std::function<double(double)>& of_step) const {
  std::vector<at::Scalar> numbers;
  numbers.reserve(slots_.size());
  for (const optim::Slot& slot : slots_) numbers.emplace_back(of_step(*slot.state.at("step").data_ptr<float>()));
  return numbers;
}

}  // namespace fulgur::detail
