#include "supervised/inference.h"

#include <algorithm>

#include <torch/autograd.h>

#include "base/messages.h"
#include "device/hardware.h"
#include "device/precision.h"
#include "device/threads.h"
#include "kernels/tuned_kernels.h"
#include "libtorch/autograd.h"
#include "models/access.h"
#include "supervised/network.h"

namespace fulgur::detail {
namespace {

/// No op on less than this uses a second thread.
constexpr std::size_t bytes_for_threads = 8U << 10U;

bool is_plain(const at::Tensor& input) {
  return input.defined() && input.is_cpu() && input.layout() == at::kStrided && !input.requires_grad();
}

}  // namespace

Inference::Inference(const SupervisedModule& module, Options options)
    : module_(module),
      options_(options),
      has_state_(LoadedModelAccess::graph(module.model()).assigns_attributes ||
                 !LoadedModelAccess::buffers_written_in_evaluation(module.model()).empty()) {
  if (const std::vector<at::Tensor> weights = module.parameters(); !weights.empty()) weight_ = weights.front();
  const OverrideScope added_now = use_kernels(are_tuned(options_.kernels, device()));
}

std::vector<at::Tensor> Inference::run(Tensors inputs) {
  SupervisedBatch batch;
  for (const at::Tensor& input : inputs) batch.inputs.push_back(input.defined() ? input.to(device()) : input);
  std::optional<Autocast> mixing;
  if (options_.mixed) mixing.emplace(device().type(), options_.mixed);
  if (!has_state_ && settled_version_ == version_) {
    const std::shared_lock together(runs_);
    return Network::of(module_).run(batch).values();
  }
  const std::scoped_lock alone(runs_);
  std::vector<at::Tensor> outputs = Network::of(module_).run(batch).values();
  settled_version_ = version_;
  return outputs;
}

// A thread stays with its lane for as long as no other is in it, so there are only as many as are in use at once.
std::unique_lock<std::mutex> Inference::take_lane(Lane*& lane) {
  constinit thread_local std::size_t latest = 0;
  for (std::size_t tries = 0;; ++tries, latest = (latest + 1) % lanes_.size()) {
    lane = &lanes_[latest];
    if (tries == lanes_.size()) return std::unique_lock(lane->mutex);
    if (std::unique_lock lock(lane->mutex, std::try_to_lock); lock) return lock;
  }
}

void Inference::predict(Tensors inputs, ReplayedFunction::Receive receive) {
  const c10::InferenceMode ordinary_tensors(false);
  const at::NoGradGuard no_grad;
  const OverrideScope kernels = use_kernels(are_tuned(options_.kernels, device()));
  if (has_state_ || !device().is_cpu() || !std::ranges::all_of(inputs, is_plain)) {
    const OpenMpThreads threads(options_.threads);
    return receive(run(inputs));
  }
  Lane* lane = nullptr;
  const std::unique_lock lock = take_lane(lane);
  if (!lane->function) lane->function = std::make_unique<ReplayedFunction>();
  ReplayedFunction::Replay* const replay = lane->function->replay_for(inputs, version_);
  const OpenMpThreads threads(replay && replay->most_bytes() < bytes_for_threads ? std::nullopt : options_.threads);
  replay ? replay->run(inputs, receive) : lane->function->call(inputs, [&] { return run(inputs); }, receive);
}

std::vector<at::Tensor> Inference::vjp(Tensors inputs, std::size_t outputs,
                                       c10::function_ref<at::Tensor(std::size_t, const at::Tensor&)> weight_for) {
  const c10::InferenceMode ordinary_tensors(false);
  const at::AutoGradMode with_grad(true);
  const OverrideScope kernels = use_kernels(are_tuned(options_.kernels, device()));
  const OpenMpThreads threads(options_.threads);
  std::vector<at::Tensor> leaves;
  std::vector<at::Tensor> copies;  // The model may change its input in place.
  for (const at::Tensor& input : inputs) {
    if (input.is_floating_point()) leaves.push_back(input.detach().clone().requires_grad_());
    copies.push_back((input.is_floating_point() ? leaves.back() : input).clone());
  }
  require(!leaves.empty(), "the inputs are all integers, which have no derivatives. Pass real numbers.");
  const std::vector<at::Tensor> results = run(copies);
  require(outputs > 0 && outputs <= results.size(),
          "there are {} output gradients, and the model has {} outputs. Pass one for each, or for the first ones.",
          outputs, results.size());
  std::vector<at::Tensor> roots;
  std::vector<at::Tensor> weights;
  for (std::size_t i = 0; i < outputs; ++i) {
    const at::Tensor weight = weight_for(i, results[i]);
    if (!results[i].requires_grad()) continue;
    roots.push_back(results[i]);
    weights.push_back(weight.to(results[i].options()));
  }
  const BackwardOnThisThread here;
  const std::vector<at::Tensor> found =
      roots.empty() ? std::vector<at::Tensor>(leaves.size())
                    : torch::autograd::grad(roots, leaves, weights, false, false, /*allow_unused=*/true);
  std::vector<at::Tensor> gradients;
  for (auto next = found.begin(); const at::Tensor& input : inputs) {
    const at::Tensor gradient = input.is_floating_point() ? *next++ : at::Tensor();
    gradients.push_back(gradient.defined() || !input.is_floating_point() ? gradient : at::zeros_like(input));
  }
  return gradients;
}

}  // namespace fulgur::detail
