// Kernels that take the place of LibTorch's on the CPU. They lie below autograd, autocast and the `Interceptor`, so an
// op keeps its derivatives, and a replay runs what the recorded step ran.
#pragma once

#include <array>
#include <functional>
#include <span>
#include <string_view>

#include <ATen/core/dispatch/Dispatcher.h>

#include "base/scope.h"

namespace fulgur::detail {

/// Where a kernel gets its results, in their order: new tensors, or those that an op's caller has given for them,
/// which are resized if they are empty.
class Results {
 public:
  Results(std::span<const c10::IValue> arguments, std::span<const c10::IValue> given)
      : arguments_(arguments), given_(given) {}

  at::Tensor add(at::IntArrayRef sizes, at::ScalarType dtype, at::MemoryFormat format = at::MemoryFormat::Contiguous);
  /// For an elementwise op. It is laid out as the dense `input`, and may be an argument that is too.
  at::Tensor add_like(const at::Tensor& input);
  /// One that is there already, or undefined. Only for ops without an `out` form.
  void add_ready(at::Tensor tensor) { tensors_.push_back(std::move(tensor)); }

  /// Whether the given ones have the layouts that were asked for, and memory of their own. If not, a kernel declines.
  bool fit() const { return fit_; }
  std::span<at::Tensor> tensors() { return tensors_; }

 private:
  at::Tensor take_given(bool has_layout, at::IntArrayRef sizes, at::ScalarType dtype, bool may_be_argument);

  std::span<const c10::IValue> arguments_;
  std::span<const c10::IValue> given_;
  c10::SmallVector<at::Tensor, 3> tensors_;
  bool fit_ = true;
};

/// Returns false to decline, before it has changed anything that LibTorch's kernel reads. That then runs, and throws if
/// the arguments are wrong. Tensors come only if they are strided, on the CPU and not empty; absent ones are undefined.
using Override = bool (*)(Results& results, std::span<const c10::IValue> arguments);

/// `op` is a name such as "aten::sum.dim_IntList". An override stays for good, since another thread may be in the op at
/// any time. Outside of an `OverrideScope`, it hands on to the kernel that was there before. It covers the form with
/// `out` too.
void add_override(const char* op, Override kernel);
/// The same for an op and its form in place.
void add_elementwise_override(const char* op, Override kernel);
/// For an op that is made of others. Its override lies above autograd, and isn't used in inference mode.
void add_composite_override(const char* op, Override kernel);
/// Defines an op of Fulgur's own for the CPU, without a derivative, so that a step's recording can hold it.
c10::OperatorHandle define_op(const char* schema, Override kernel);

/// What all of those come to. It holds for good, and on all threads.
void replace_kernel(const c10::OperatorHandle& op, c10::DispatchKey key, c10::BoxedKernel kernel);

/// While it lives, this thread uses the overrides, or doesn't.
class OverrideScope {
 public:
  explicit OverrideScope(bool is_on);

 private:
  ScopedValue<bool> is_on_;
};

/// Calls the override of an op with all its arguments, without the dispatcher's time. Returns false if that declines.
using DirectCall = std::function<bool(std::span<const c10::IValue> arguments)>;
/// Null unless this thread would offer such `arguments` to an override.
DirectCall direct_call_for(const c10::OperatorHandle& op, std::span<const c10::IValue> arguments);

/// How many ops of this thread an override has computed.
std::int64_t overrides_used();

template <class T>
decltype(auto) argument_as(const c10::IValue& value) {
  if constexpr (std::same_as<T, at::Tensor>) {
    static const at::Tensor absent;
    return value.isNone() ? absent : value.toTensor();
  } else if constexpr (std::same_as<T, at::IntArrayRef>) {
    return value.isNone() ? at::DimVector() : value.toDimVector();
  } else if constexpr (std::same_as<T, std::span<const c10::IValue>>) {
    return T(value.toListRef());
  } else {
    return value.to<T>();
  }
}

/// Makes an override of a function that takes the results, and then the op's arguments or its first few.
template <auto Kernel>
bool boxed(Results& results, std::span<const c10::IValue> arguments) {
  return [&]<class... Formals>(bool (*)(Results&, Formals...)) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return Kernel(results, argument_as<std::remove_cvref_t<Formals>>(arguments[I])...);
    }(std::index_sequence_for<Formals...>());
  }(Kernel);
}

}  // namespace fulgur::detail
