#pragma once

// Keeping the ranks' copies of a model alike.

#include <string>
#include <utility>
#include <vector>

#include <fulgur/distributed/group.h>

#include "base/scope.h"

namespace torch::nn {
class Module;
}

namespace fulgur::detail {

using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;

/// The defined ones, and a tied one only once.
NamedTensors distinct_parameters(const torch::nn::Module& module);
NamedTensors distinct_buffers(const torch::nn::Module& module);

/// Collective. Throws on all ranks, naming the first difference, unless their tensors differ only in their values.
void check_alike(const Group& group, const NamedTensors& tensors);

/// Collective. Gives all ranks the values of rank 0, but for tensors that are sharded.
void copy_from_rank_zero(const Group& group, const NamedTensors& tensors);

/// Collective. Both of those, in a way that doesn't count as a write: a graph that has used the tensors stays usable.
void adopt_rank_zeros(const Group& group, NamedTensors tensors);

/// While it lives, all ranks have rank 0's buffers, so that they evaluate the model that a checkpoint would hold. A
/// buffer that is written to meanwhile stays as it then is.
class BorrowedBuffers : NonCopyable {
 public:
  /// Collective.
  BorrowedBuffers(const Group& group, const torch::nn::Module& module);
  ~BorrowedBuffers();

 private:
  struct Own {
    at::Tensor buffer;
    at::Tensor values;
    std::int64_t version;
  };

  std::vector<Own> own_;
};

}  // namespace fulgur::detail
