#include "diagnostics/stray_leaves.h"

#include <algorithm>
#include <bit>
#include <unordered_set>

#include <fmt/ranges.h>
#include <torch/nn/module.h>

#include "base/messages.h"
#include "libtorch/autograd.h"
#include "libtorch/tensors.h"

namespace fulgur::detail {

void StrayLeaves::look(const at::Tensor& loss, std::int64_t batch, const torch::nn::Module& module,
                       const NamedTensors& trained) {
  if (std::exchange(latest_batch_, batch) == batch) return;
  const auto count = static_cast<std::uint64_t>(++batches_);
  if (has_warned_ || !(std::has_single_bit(count) || std::has_single_bit(count - 1))) return;
  std::unordered_set<const void*> known;
  for (const NamedTensors& tensors : {trained, distinct_parameters(module), distinct_buffers(module)}) {
    for (const auto& [name, tensor] : tensors) known.insert(identity_of(tensor));
  }
  std::erase_if(suspects_, [](const auto& suspect) { return suspect.expired(); });
  for (const at::Tensor& leaf : BackwardGraph(loss).leaves()) {
    if (known.contains(identity_of(leaf))) continue;
    if (std::ranges::count(suspects_, WeakTensor(leaf)) == 0) {
      suspects_.emplace_back(leaf);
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
