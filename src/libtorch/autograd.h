// Autograd's graph and its passes, from within.
#pragma once

#include <functional>
#include <unordered_set>
#include <vector>

#include <ATen/core/Tensor.h>
#include <torch/csrc/autograd/edge.h>

#include "base/scope.h"

namespace torch::autograd {
struct AccumulateGrad;
}

namespace fulgur::detail {

/// While it lives, a backward pass that this thread begins stays on it. Autograd would hand a GPU's part to another.
class BackwardOnThisThread : NonCopyable {
 public:
  BackwardOnThisThread();
  ~BackwardOnThisThread();

 private:
  bool was_multithreaded_;
};

/// What a backward pass is doing on this thread: nothing, an op's derivative, or adding to a leaf's gradient.
enum class BackwardWork { None, Derivative, Accumulation };
BackwardWork backward_work();

/// What a backward pass goes through after the node of `root`. It holds until that tensor is gone or cut off.
class BackwardGraph {
 public:
  using See = std::function<void(const at::Tensor& leaf, const at::Tensor& gradient)>;

  explicit BackwardGraph(const at::Tensor& root);

  std::vector<at::Tensor> leaves() const;
  /// Shows each leaf's gradient to `see`, before the leaf's own hooks get it. Returns what ends that.
  std::function<void()> watch(const See& see) const;

  /// Whether this thread's backward pass is at one of its nodes.
  bool is_under_way() const;
  /// Whether that pass frees the graph, builds none, is for all leaves, and comes into this one only by the root.
  bool has_plain_pass() const;

 private:
  torch::autograd::Node* root_;
  std::unordered_set<const torch::autograd::Node*> nodes_;
  std::vector<torch::autograd::AccumulateGrad*> accumulators_;
};

/// Has the op that made `result` of one tensor let go of the graph behind that.
void cut_off_graph(const at::Tensor& result);

/// The node that adds to a leaf's gradient. The leaf holds it only weakly, and its hooks go with it.
class LeafNode {
 public:
  explicit LeafNode(const at::Tensor& leaf);
  /// Does what a backward pass would with `gradient`, hooks and all.
  void add(at::Tensor gradient) const;

 private:
  at::Tensor leaf_;
  decltype(torch::autograd::Edge::function) node_;
};

/// Has autograd `call` whenever it has added to the gradient of `parameter`. Returns what ends that.
std::function<void()> after_accumulation(const at::Tensor& parameter, std::function<void()> call);

}  // namespace fulgur::detail
