#pragma once

#include <unordered_set>

#include <fulgur/distributed/group.h>

#include "libtorch/batch_norm.h"

namespace torch::nn {
class Module;
}

namespace fulgur::detail {

/// While it lives, the batch norms of `module` that train on this thread take their statistics from all ranks.
///
/// A C++ module holds its layers by type, so they can't be swapped as in Python. The op is intercepted instead, and
/// knows the module's layers by their tensors.
class SyncBatchNorm {
 public:
  /// Collective.
  SyncBatchNorm(const Group& group, const torch::nn::Module& module);

 private:
  std::optional<at::Tensor> compute(const BatchNormCall& call) const;

  /// Connections of its own, so that a rank that leaves a norm out is waited for, and not paired with a bucket.
  Group group_;
  const torch::nn::Module& module_;
  std::unordered_set<const void*> tensors_;
  BatchNormOverride override_;
};

}  // namespace fulgur::detail
