#include "libtorch/autograd.h"

#include <algorithm>

#include <c10/core/AutogradState.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/graph_task.h>

namespace fulgur::detail {
namespace {

namespace autograd = torch::autograd;

class GradientWatcher final : public autograd::FunctionPreHook {
 public:
  explicit GradientWatcher(std::function<void(const at::Tensor&)> see) : see_(std::move(see)) {}

  autograd::variable_list operator()(const autograd::variable_list& gradients) override {
    see_(gradients.front());
    return gradients;
  }

 private:
  std::function<void(const at::Tensor&)> see_;
};

class AfterAccumulation final : public autograd::FunctionPostHook {
 public:
  explicit AfterAccumulation(std::function<void()> call) : call_(std::move(call)) {}

  autograd::variable_list operator()(const autograd::variable_list& outputs,
                                     const autograd::variable_list& /*inputs*/) override {
    call_();
    return outputs;
  }

 private:
  std::function<void()> call_;
};

}  // namespace

BackwardOnThisThread::BackwardOnThisThread()
    : was_multithreaded_(c10::AutogradState::get_tls_state().get_multithreading_enabled()) {
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
}

BackwardOnThisThread::~BackwardOnThisThread() {
  c10::AutogradState::get_tls_state().set_multithreading_enabled(was_multithreaded_);
}

BackwardWork backward_work() {
  const auto node = autograd::get_current_node();
  if (!node) return BackwardWork::None;
  return dynamic_cast<autograd::AccumulateGrad*>(node.get()) ? BackwardWork::Accumulation : BackwardWork::Derivative;
}

BackwardGraph::BackwardGraph(const at::Tensor& root) : root_(root.grad_fn().get()) {
  for (std::vector open(root_ ? 1 : 0, root_); !open.empty();) {
    autograd::Node* const node = open.back();
    open.pop_back();
    for (const autograd::Edge& edge : node->next_edges()) {
      if (edge.is_valid() && nodes_.insert(edge.function.get()).second) open.push_back(edge.function.get());
    }
    if (auto* leaf = dynamic_cast<autograd::AccumulateGrad*>(node)) accumulators_.push_back(leaf);
  }
}

std::vector<at::Tensor> BackwardGraph::leaves() const {
  std::vector<at::Tensor> leaves;
  std::ranges::transform(accumulators_, std::back_inserter(leaves), &autograd::AccumulateGrad::variable);
  return leaves;
}

std::function<void()> BackwardGraph::watch(const See& see) const {
  std::vector<std::pair<autograd::Node*, const void*>> watchers;
  for (autograd::AccumulateGrad* node : accumulators_) {
    auto& hooks = node->tensor_pre_hooks();
    const auto show = [see, node](const at::Tensor& gradient) { see(node->variable, gradient); };
    watchers.emplace_back(node, hooks.insert(hooks.begin(), std::make_unique<GradientWatcher>(show))->get());
  }
  return [watchers] {
    for (const auto& watcher : watchers)
      std::erase_if(watcher.first->tensor_pre_hooks(), [&](const auto& hook) { return hook.get() == watcher.second; });
  };
}

bool BackwardGraph::is_under_way() const { return nodes_.contains(autograd::get_current_node().get()); }

bool BackwardGraph::has_plain_pass() const {
  const auto leads_inside = [&](const autograd::Node* node) {
    const auto is_inside = [&](const autograd::Edge& edge) { return nodes_.contains(edge.function.get()); };
    return !nodes_.contains(node) && node != root_ && std::ranges::any_of(node->next_edges(), is_inside);
  };
  return !autograd::get_current_graph_task_keep_graph() && !at::GradMode::is_enabled() &&
         autograd::get_current_graph_task_exec_info()->empty() &&
         std::ranges::none_of(*autograd::get_current_graph_task_nodes_in_graph(), leads_inside);
}

void cut_off_graph(const at::Tensor& result) { result.grad_fn()->next_edges().assign(1, {}); }

LeafNode::LeafNode(const at::Tensor& leaf) : leaf_(leaf), node_(autograd::impl::grad_accumulator(leaf)) {}

void LeafNode::add(at::Tensor gradient) const {
  autograd::Node& node = *node_;
  at::Tensor& held = leaf_.mutable_grad();
  const bool has_hooks =
      !node.tensor_pre_hooks().empty() || !node.pre_hooks().empty() || node.tensor_post_acc_grad_hooks();
  if (!has_hooks && !held.defined() && gradient.defined() && gradient.strides() == leaf_.strides() &&
      gradient.is_non_overlapping_and_dense()) {
    held = std::move(gradient);
  } else {
    autograd::variable_list gradients(1);
    gradients.front() = std::move(gradient);
    for (const auto& hook : node.tensor_pre_hooks()) gradients = (*hook)(gradients);
    for (const auto& hook : node.pre_hooks()) gradients = (*hook)(gradients);
    node(std::move(gradients));
  }
  for (const auto& hook : node.post_hooks()) (*hook)({}, {});
}

std::function<void()> after_accumulation(const at::Tensor& parameter, std::function<void()> call) {
  const auto accumulator = autograd::impl::grad_accumulator(parameter);
  const auto key = accumulator->add_post_hook(std::make_unique<AfterAccumulation>(std::move(call)));
  return [accumulator, key] { accumulator->del_post_hook(key); };
}

}  // namespace fulgur::detail
