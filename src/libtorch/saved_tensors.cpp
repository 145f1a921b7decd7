#include "libtorch/saved_tensors.h"

#include <atomic>

#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/saved_variable_hooks.h>

namespace fulgur::detail {
namespace {

using torch::autograd::Engine;

constinit thread_local const SavedTensorHooks::Pack* current_pack = nullptr;
/// The process's own: LibTorch's, or Python's once torch is imported.
constinit std::atomic<Engine*> usual_engine = nullptr;

struct PackedTensor final : torch::autograd::SavedVariableHooks {
  void call_pack_hook(const at::Tensor& tensor) override { unpack = (*current_pack)(tensor); }
  at::Tensor call_unpack_hook() override { return unpack(); }

  SavedTensorHooks::Unpack unpack;
};

/// Only an engine can give autograd such hooks in C++. The arguments of its `execute` depend on the version.
template <class Execute>
struct EngineWithHooks;

template <class... Arguments>
struct EngineWithHooks<torch::autograd::variable_list (Engine::*)(Arguments...)> final : Engine {
  /// LibTorch starts the devices' threads once in a process, for whichever engine runs first.
  torch::autograd::variable_list execute(Arguments... arguments) override {
    return usual_engine.load()->execute(arguments...);
  }

  std::unique_ptr<torch::autograd::SavedVariableHooks> get_default_saved_variable_hooks() override {
    return std::make_unique<PackedTensor>();
  }
};

/// Outside the hooks' scope, and on other threads, that is the very engine that it was before.
Engine& engine_of_this_thread() {
  static auto* const with_hooks = new EngineWithHooks<decltype(&Engine::execute)>;
  return current_pack ? *with_hooks : *usual_engine;
}

}  // namespace

// This looks each time, since importing torch puts Python's engine in the place of any other.
SavedTensorHooks::SavedTensorHooks(Pack pack) : pack_(std::move(pack)), current_(current_pack, &pack_) {
  Engine& present = Engine::get_default_engine();
  if (&present == &engine_of_this_thread()) return;
  usual_engine = &present;
  torch::autograd::set_default_engine_stub(engine_of_this_thread);
}

}  // namespace fulgur::detail
