#include "device/interceptor.h"

#include <algorithm>

#include <torch/library.h>

namespace fulgur::detail {
namespace {

/// LibTorch leaves this key to other libraries. It lies below autograd, and above the choice of a backend.
constexpr c10::DispatchKey interception_key = c10::DispatchKey::Fake;

/// Null also on a thread that has only inherited the key.
constinit thread_local Interceptor* current_interceptor = nullptr;

void hand_to_interceptor(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const OpCall call(op, keys, *stack);
  current_interceptor ? current_interceptor->intercept(call) : call.run();
}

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
  [[maybe_unused]] static const auto* const registration = [] {
    auto* library = new torch::Library(torch::Library::IMPL, "_", interception_key, __FILE__, __LINE__);
    return &library->fallback(torch::CppFunction::makeFromBoxedFunction<&hand_to_interceptor>());
  }();
}

Interceptor::Pause::Pause() : key_(interception_key) {}

std::string_view short_name(const c10::OperatorHandle& op) {
  const std::string_view name = op.schema().name();
  return name.starts_with("aten::") ? name.substr(name.rfind(':') + 1) : name;
}

bool is_one_of(const c10::OperatorHandle& op, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, short_name(op)) > 0;
}

// Batch norm updates its statistics, and its schemas don't say so.
bool writes_to(const c10::OperatorHandle& op, const c10::Argument& formal) {
  if (formal.alias_info()) return formal.alias_info()->isWrite();
  return formal.name().starts_with("running_") && short_name(op).find("backward") == std::string_view::npos;
}

}  // namespace fulgur::detail
