#pragma once

#include <span>

#include "base/scope.h"
#include "libtorch/dispatcher.h"

namespace fulgur::detail {

/// One call of an op, on its way from autograd to a kernel.
class OpCall {
 public:
  OpCall(const c10::OperatorHandle& called, c10::DispatchKeySet keys, torch::jit::Stack& stack)
      : op(called), keys_(keys), stack_(stack) {}

  /// Before `run`, and after it.
  std::span<c10::IValue> arguments() const { return std::span(stack_).last(op.schema().arguments().size()); }
  std::span<c10::IValue> results() const { return std::span(stack_).last(op.schema().returns().size()); }
  void run() const;
  /// In place of `run`.
  void answer(c10::IValue result) const;

  const c10::OperatorHandle& op;

 private:
  c10::DispatchKeySet keys_;
  torch::jit::Stack& stack_;
};

/// Sees each op of a thread, after autocast and autograd have had their say.
class Interceptor {
 public:
  /// While it lives, the ops of this thread go to `interceptor`.
  class Scope {
   public:
    explicit Scope(Interceptor& interceptor);

   private:
    ScopedValue<Interceptor*> current_;
    c10::impl::IncludeDispatchKeyGuard key_;
  };

  /// While it lives, they don't. Unless `intercept` makes one, it also sees the ops that it calls and those that a
  /// kernel does.
  class Pause {
   public:
    Pause();

   private:
    c10::impl::ExcludeDispatchKeyGuard key_;
  };

  virtual void intercept(const OpCall& call) = 0;

 protected:
  ~Interceptor() = default;
};

}  // namespace fulgur::detail
