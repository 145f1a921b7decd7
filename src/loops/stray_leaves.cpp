#include "loops/stray_leaves.h"

#include <algorithm>
#include <bit>
#include <unordered_set>

#include <fmt/ranges.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/nn/module.h>

#include "base/messages.h"

namespace fulgur::detail {
namespace {

std::vector<at::Tensor> leaves_of(const at::Tensor& loss) {
  using torch::autograd::Node;
  std::vector<at::Tensor> leaves;
  std::unordered_set<Node*> seen;
  for (std::vector<Node*> open{loss.grad_fn().get()}; !open.empty();) {
    Node* const node = open.back();
    open.pop_back();
    if (node == nullptr || !seen.insert(node).second) continue;
    if (const auto* leaf = dynamic_cast<torch::autograd::AccumulateGrad*>(node)) leaves.push_back(leaf->variable);
    for (const torch::autograd::Edge& edge : node->next_edges()) open.push_back(edge.function.get());
  }
  return leaves;
}

}  // namespace

void StrayLeaves::look(const at::Tensor& loss, std::int64_t batch, const torch::nn::Module& module,
                       const NamedTensors& trained) {
  if (std::exchange(latest_batch_, batch) == batch) return;
  const auto count = static_cast<std::uint64_t>(++batches_);
  if (has_warned_ || !(std::has_single_bit(count) || std::has_single_bit(count - 1))) return;
  std::unordered_set<const void*> known;
  for (const NamedTensors& tensors : {trained, distinct_parameters(module), distinct_buffers(module)}) {
    for (const auto& [name, tensor] : tensors) known.insert(tensor.unsafeGetTensorImpl());
  }
  std::erase_if(suspects_, [](const auto& suspect) { return suspect.expired(); });
  for (const at::Tensor& leaf : leaves_of(loss)) {
    if (known.contains(leaf.unsafeGetTensorImpl())) continue;
    if (std::ranges::none_of(suspects_,
                             [&](const auto& one) { return one._unsafe_get_target() == leaf.unsafeGetTensorImpl(); })) {
      suspects_.emplace_back(leaf.getIntrusivePtr());
    } else if (!std::exchange(has_warned_, true)) {
      warn(
          "a tensor of the shape {} gets a gradient in each step, but belongs to no optimizer and no module, so it is "
          "neither trained nor saved. Register it, or turn its requires_grad off. To set a layer's weight, use copy_ "
          "rather than assign to it.",
          leaf.sizes());
    }
  }
}

}  // namespace fulgur::detail
