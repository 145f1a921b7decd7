#include "libtorch/interceptor.h"

#include <atomic>
#include <mutex>

#include <c10/core/impl/TorchDispatchModeTLS.h>

namespace fulgur::detail {
namespace {

/// This is where Python's `__torch_dispatch__` sees ops: below autograd, and above the choice of a backend. No key in
/// that range is free, and a key has only one fallback. So each op gets a kernel for this one, which takes precedence,
/// and leaves to the fallback what is Python's. Unlike `Fake`, the key doesn't make ops choose other formulas.
constexpr c10::DispatchKey interception_key = c10::DispatchKey::Python;

/// Null also on a thread that has only inherited the key.
constinit thread_local Interceptor* current_interceptor = nullptr;

/// Those kernels. They stay for good, since another thread may be in one at any time.
class Kernels {
 public:
  static Kernels& get() {
    static auto* const kernels = new Kernels;
    return *kernels;
  }

  /// Gives one to each op that has none. A listener can't, since the dispatcher is locked while it runs.
  void cover_new_ops() {
    if (ops_covered_ == ops_defined_) return;
    const std::scoped_lock lock(mutex_);
    const std::size_t defined = ops_defined_;
    for (const c10::OperatorName& name : dispatcher_.getAllOpNames()) {
      if (const auto op = dispatcher_.findSchema(name); !op || op->hasKernelForDispatchKey(interception_key)) continue;
      registrations_.push_back(dispatcher_.registerImpl(
          name, interception_key, c10::KernelFunction::makeFromBoxedFunction<&run>(), std::nullopt, nullptr, "Fulgur"));
    }
    ops_covered_ = defined;
  }

 private:
  struct Counter final : c10::OpRegistrationListener {
    explicit Counter(std::atomic<std::size_t>& ops) : count(ops) {}
    void onOperatorRegistered(const c10::OperatorHandle& /*op*/) override { ++count; }
    void onOperatorDeregistered(const c10::OperatorHandle& /*op*/) override {}

    std::atomic<std::size_t>& count;
  };

  Kernels() { registrations_.push_back(dispatcher_.addRegistrationListener(std::make_unique<Counter>(ops_defined_))); }

  static void run(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
    // The key is there for a mode of Python's, or for a subclass of Tensor among the arguments.
    if (c10::impl::dispatch_mode_enabled() || !c10::impl::tls_is_dispatch_key_included(interception_key))
      return get().fallback_.callBoxed(op, keys, stack);
    get().cover_new_ops();
    const OpCall call(op, keys, *stack);
    current_interceptor ? current_interceptor->intercept(call) : call.run();
  }

  c10::Dispatcher& dispatcher_ = c10::Dispatcher::singleton();
  const c10::SafeKernelFunction fallback_ =
      dispatcher_.findSchemaOrThrow("aten::neg", "").getComputedKernelForDispatchKey(interception_key);
  std::atomic<std::size_t> ops_defined_ = 0;
  std::atomic<std::size_t> ops_covered_ = 0;
  std::mutex mutex_;
  std::vector<c10::RegistrationHandleRAII> registrations_;
};

}  // namespace

void OpCall::run() const {
  op.redispatchBoxed(keys_ & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, interception_key), &stack_);
}

void OpCall::answer(c10::IValue result) const {
  torch::jit::drop(stack_, arguments().size());
  stack_.push_back(std::move(result));
}

Interceptor::Scope::Scope(Interceptor& interceptor)
    : current_(current_interceptor, &interceptor), key_(interception_key) {
  Kernels::get().cover_new_ops();
}

Interceptor::Pause::Pause() : key_(interception_key) {}

}  // namespace fulgur::detail
