#include <fulgur/core/recompute.h>

#include <ATen/ThreadLocalState.h>
#include <ATen/autocast_mode.h>
#include <fmt/ranges.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/saved_variable_hooks.h>

#include "base/messages.h"
#include "base/scope.h"
#include "capture/recorder.h"
#include "data/batch_ops.h"
#include "device/random_state.h"
#include "distributed/replica.h"

namespace fulgur::detail {
namespace {

using torch::autograd::Engine;
using SavingHooks = torch::autograd::SavedVariableHooks;
using MakeHooks = std::function<std::unique_ptr<SavingHooks>()>;

/// Batch norm's kernels write to their vectors without saying so. A small buffer is cheap to keep in any case.
bool is_assumed_changed(const at::Tensor& buffer) { return buffer.dim() == 1 || buffer.numel() <= 1 << 14; }

/// What becomes of each tensor that autograd saves on this thread; null for the usual.
constinit thread_local const MakeHooks* make_hooks = nullptr;

/// Only an engine can give autograd such hooks in C++.
struct EngineWithHooks final : Engine {
  /// LibTorch starts the devices' threads once in a process, for whichever engine runs first.
  torch::autograd::variable_list execute(const torch::autograd::edge_list& roots,
                                         const torch::autograd::variable_list& inputs, bool keep_graph,
                                         bool create_graph, bool accumulate_grad,
                                         const torch::autograd::edge_list& outputs) override {
    return get_base_engine().execute(roots, inputs, keep_graph, create_graph, accumulate_grad, outputs);
  }

  std::unique_ptr<SavingHooks> get_default_saved_variable_hooks() override {
    return make_hooks ? (*make_hooks)() : nullptr;
  }
};

void install_engine() {
  [[maybe_unused]] static const bool is_installed = [] {
    require(&Engine::get_default_engine() == &Engine::get_base_engine(),
            "recompute: this process has another autograd engine, such as Python's. Use torch.utils.checkpoint there.");
    torch::autograd::set_default_engine_stub([]() -> Engine& {
      static auto* const engine = new EngineWithHooks;
      return *engine;
    });
    return true;
  }();
}

at::Device device_of(const torch::nn::Module& module, const AnyBatch& inputs) {
  for (const std::vector<at::Tensor>& tensors : {inputs.tensors(), module.parameters()}) {
    for (const at::Tensor& tensor : tensors) {
      if (tensor.defined() && !tensor.is_cpu()) return tensor.device();
    }
  }
  return at::kCPU;
}

/// One run of a block: what it began with, and the tensors that autograd would have saved of it.
class Segment {
 public:
  Segment(const torch::nn::Module& module, AnyBatch inputs, std::function<void(const AnyBatch&)> again)
      : inputs_(std::move(inputs)),
        again_(std::move(again)),
        device_(device_of(module, inputs_)),
        random_state_(device_) {
    for (const at::Tensor& input : inputs_.tensors()) versions_.push_back(input._version());
    for (const auto& [name, buffer] : distinct_buffers(module))
      buffers_.push_back({buffer, buffer.detach().clone(), buffer._version()});
  }

  void end_first_run(const torch::nn::Module& module) {
    for (const at::Tensor& weight : module.parameters()) {
      if (weight.defined()) weights_.emplace_back(weight, weight._version());
    }
    std::erase_if(buffers_, [](const EarlierBuffer& one) {
      return one.buffer._version() == one.version && !is_assumed_changed(one.buffer);
    });
  }

  std::size_t note(const at::Tensor& saved) {
    shapes_.push_back(saved.sizes().vec());
    return shapes_.size() - 1;
  }

  /// Each is given once, so that the backward pass frees them as it goes.
  at::Tensor take(std::size_t index) {
    if (saved_.empty() || !saved_[index].defined()) run_again();
    return std::exchange(saved_[index], {});
  }

 private:
  struct EarlierBuffer {
    at::Tensor buffer;
    at::Tensor values;
    std::int64_t version;
  };

  /// The second run's own graph may be gone through too, as by a block that takes a gradient.
  struct Collect final : SavingHooks {
    explicit Collect(std::vector<at::Tensor>& into) : all(into) {}
    void call_pack_hook(const at::Tensor& tensor) override { own = all.emplace_back(tensor.tensor_data()); }
    at::Tensor call_unpack_hook() override { return own; }

    std::vector<at::Tensor>& all;
    at::Tensor own;
  };

  void run_again() {
    require(std::ranges::equal(inputs_.tensors(), versions_, {}, &at::Tensor::_version),
            "recompute: an input was changed in place since the forward pass began. Give the block a clone.");
    require(std::ranges::all_of(weights_, [](const auto& one) { return one.first._version() == one.second; }),
            "recompute: a weight of the module was changed since the forward pass. Change it after the backward pass, "
            "or pass a smaller module if the block doesn't use that weight.");
    const at::ThreadLocalStateGuard as_then(thread_state_);
    const AtExit forget_casts([] { at::autocast::clear_cache(); });
    const IsolatedRandomState isolated(device_);
    random_state_.apply();
    std::vector<at::Tensor> present;
    for (const auto& [buffer, values, version] : buffers_) {
      present.push_back(buffer.variable_data());
      buffer.set_data(values.clone());
    }
    const AtExit put_back([&] {
      for (std::size_t i = 0; i < present.size(); ++i) buffers_[i].buffer.set_data(present[i]);
    });
    saved_.clear();
    const MakeHooks collect = [this] { return std::make_unique<Collect>(saved_); };
    const ScopedValue collecting(make_hooks, &collect);
    again_(map_tensors(
        inputs_, [](const at::Tensor& input) { return input.detach().set_requires_grad(input.requires_grad()); }));
    require(
        std::ranges::equal(saved_, shapes_,
                           [](const at::Tensor& tensor, const auto& shape) { return tensor.sizes().equals(shape); }),
        "recompute: the block did something else the second time. Let it depend only on its inputs, weights and "
        "buffers, and switch between train() and eval() only after the backward pass.");
  }

  AnyBatch inputs_;
  std::function<void(const AnyBatch&)> again_;
  at::Device device_;
  RandomState random_state_;
  at::ThreadLocalState thread_state_;
  std::vector<std::int64_t> versions_;
  std::vector<std::pair<at::Tensor, std::int64_t>> weights_;
  std::vector<EarlierBuffer> buffers_;
  std::vector<std::vector<std::int64_t>> shapes_;
  std::vector<at::Tensor> saved_;
};

struct Postpone final : SavingHooks {
  explicit Postpone(std::shared_ptr<Segment> of) : segment(std::move(of)) {}
  void call_pack_hook(const at::Tensor& tensor) override { index = segment->note(tensor); }
  at::Tensor call_unpack_hook() override { return segment->take(index); }

  std::shared_ptr<Segment> segment;
  std::size_t index = 0;
};

}  // namespace

void run_for_recomputing(const torch::nn::Module& module, AnyBatch inputs, c10::function_ref<void()> first,
                         std::function<void(const AnyBatch&)> again) {
  if (!at::GradMode::is_enabled()) return first();
  refuse_replay("it uses recompute. Leave out one of the two");
  install_engine();
  const auto segment = std::make_shared<Segment>(module, std::move(inputs), std::move(again));
  const MakeHooks postpone = [&] { return std::make_unique<Postpone>(segment); };
  const ScopedValue postponing(make_hooks, &postpone);
  first();
  segment->end_first_run(module);
}

}  // namespace fulgur::detail
