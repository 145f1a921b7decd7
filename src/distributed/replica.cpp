#include "distributed/replica.h"

#include <algorithm>
#include <unordered_set>

#include <ATen/ATen.h>
#include <fmt/ranges.h>
#include <torch/nn/module.h>

#include "base/messages.h"
#include "device/kinds.h"
#include "distributed/access.h"
#include "distributed/channel.h"
#include "libtorch/tensors.h"
#include "state/deferred.h"
#include "state/dtypes.h"

namespace fulgur::detail {
namespace {

constexpr std::size_t bytes_at_once = 64U << 20U;

NamedTensors distinct(const torch::OrderedDict<std::string, at::Tensor>& tensors) {
  NamedTensors found;
  std::unordered_set<const void*> seen;
  for (const auto& item : tensors) {
    if (item->defined() && seen.insert(identity_of(*item)).second) found.emplace_back(item.key(), item.value());
  }
  return found;
}

std::string_view whereabouts(const at::Tensor& tensor, at::Device own) {
  if (tensor.device() == own) return "";
  return tensor.is_cpu() ? " on the CPU" : " on another rank's device";
}

void copy_together(Channel& channel, const std::vector<at::Tensor>& tensors) {
  const at::Tensor flat = at::flatten_dense_tensors(tensors);
  if (flat.numel() == 0) return;
  channel.broadcast(flat, 0);
  if (channel.rank() != 0) at::_foreach_copy_(tensors, at::unflatten_dense_tensors(flat, tensors));
}

}  // namespace

NamedTensors distinct_parameters(const torch::nn::Module& module) { return distinct(module.named_parameters()); }

NamedTensors distinct_buffers(const torch::nn::Module& module) { return distinct(module.named_buffers()); }

void check_alike(const Group& group, const NamedTensors& tensors) {
  if (group.size() == 1) return;
  std::vector<std::string> own;
  own.reserve(tensors.size() + 1);
  for (const auto& [name, tensor] : tensors) {
    own.push_back(text("{:?} as {} {}{}{}", name, python_name(tensor.scalar_type()), tensor.sizes(),
                       whereabouts(tensor, GroupAccess::channel(group).device()),
                       tensor.requires_grad() ? " to be trained" : ""));
  }
  own.emplace_back("nothing more");
  const auto first = from_rank_zero(group, "comparing the models", own);
  const auto [theirs, ours] = std::ranges::mismatch(first, own);
  const std::string difference =
      ours == own.end() ? "" : text("Where rank 0 has {}, rank {} has {}", *theirs, group.rank(), *ours);
  for (const std::string& found : from_all(group, "comparing the models", difference)) {
    require(found.empty(), "Trainer: the ranks have different models. {}. Construct the same model on all.", found);
  }
}

void copy_from_rank_zero(const Group& group, const NamedTensors& tensors) {
  if (group.size() == 1) return;
  const at::NoGradGuard no_grad;
  std::vector<at::Tensor> dense;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.layout() == at::kStrided && !Deferred::of(tensor)) dense.push_back(tensor);
  }
  for (const std::vector<at::Tensor>& kind : by_kind(dense)) {
    std::vector<at::Tensor> lot;
    std::size_t bytes = 0;
    for (const at::Tensor& tensor : kind) {
      bytes += lot.emplace_back(tensor).nbytes();
      if (bytes < bytes_at_once && &tensor != &kind.back()) continue;
      copy_together(GroupAccess::channel(group), std::exchange(lot, {}));
      bytes = 0;
    }
  }
}

void adopt_rank_zeros(const Group& group, NamedTensors tensors) {
  check_alike(group, tensors);
  for (auto& [name, tensor] : tensors) tensor = tensor.variable_data();  // The same memory, with a version of its own.
  copy_from_rank_zero(group, tensors);
}

BorrowedBuffers::BorrowedBuffers(const Group& group, const torch::nn::Module& module) {
  if (group.size() == 1) return;
  const NamedTensors buffers = distinct_buffers(module);
  for (const auto& [name, buffer] : buffers) {
    if (group.rank() != 0) own_.push_back({buffer, buffer.clone(), buffer._version()});
  }
  adopt_rank_zeros(group, buffers);
}

BorrowedBuffers::~BorrowedBuffers() {
  for (const auto& [buffer, values, version] : own_) {
    if (buffer._version() == version) buffer.set_data(values);
  }
}

}  // namespace fulgur::detail
