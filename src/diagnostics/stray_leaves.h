#pragma once

#include <cstdint>
#include <vector>

#include "distributed/replica.h"
#include "libtorch/tensors.h"

namespace fulgur::detail {

/// Warns of a tensor that gets a gradient in two steps, and is neither trained nor saved. `layer->weight = x` makes
/// one: unlike in Python, the layer's registered parameter stays the old one.
class StrayLeaves {
 public:
  /// Going through a graph takes time, so it looks at pairs of batches, ever more rarely.
  void look(const at::Tensor& loss, std::int64_t batch, const torch::nn::Module& module, const NamedTensors& trained);

 private:
  std::vector<WeakTensor> suspects_;
  std::int64_t latest_batch_ = -1;
  std::int64_t batches_ = 0;
  bool has_warned_ = false;
};

}  // namespace fulgur::detail
