#pragma once

// What the optimizers' update rules share.

#include <string_view>
#include <vector>

#include <fulgur/optim/optimizer.h>

namespace fulgur::detail {

/// The state tensor `name`, shaped and laid out like the parameter and filled with `initial` on first use.
at::Tensor& state_tensor(const optim::Slot& slot, std::string_view name, double initial = 0);

/// Adds one to the state "step", a float tensor as in PyTorch, and returns its value.
double count_step(const optim::Slot& slot);

/// The gradient after `maximize` and coupled weight decay.
at::Tensor effective_gradient(const optim::Slot& slot, bool maximize, double weight_decay);

/// A complex tensor as pairs of real numbers, which is how PyTorch's adaptive optimizers treat it.
at::Tensor as_real(const at::Tensor& tensor);

void require_dense_gradient(const optim::Slot& slot, std::string_view optimizer);

/// Parameters that one fused kernel can update.
struct Bucket {
  std::vector<optim::Slot> slots;
  std::vector<at::Tensor> params;
  std::vector<at::Tensor> grads;

  std::vector<at::Tensor> state(std::string_view name) const;

  /// `count_step` for all, on the parameters' device.
  std::vector<at::Tensor> count_steps() const;
};

struct Buckets {
  std::vector<Bucket> fused;
  std::vector<optim::Slot> plain;
};

/// Sorts `slots` by device and type. The caller must go on to update them: the fused ones are marked as changed here.
Buckets sort_into_buckets(const std::vector<optim::Slot>& slots, bool fuse);

}  // namespace fulgur::detail
