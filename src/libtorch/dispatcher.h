// What LibTorch's dispatcher knows of ops, and ways past its layers.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include <ATen/core/dispatch/Dispatcher.h>

namespace fulgur::detail {

/// A list among an op's arguments. It is made from the type of its items.
using BoxedList = c10::impl::GenericList;

/// An op's name without "aten::".
std::string_view short_name(const c10::OperatorHandle& op);
bool is_one_of(const c10::OperatorHandle& op, std::initializer_list<std::string_view> names);
bool writes_to(const c10::OperatorHandle& op, const c10::Argument& formal);
/// Whether it is made of other ops, and so has no kernel or derivative of its own.
bool is_composite(const c10::OperatorHandle& op);
/// Whether it has a kernel of its own for the dense tensors of `device`.
bool has_kernel(const c10::OperatorHandle& op, at::Device device);
/// The ops of the same name, itself included.
std::vector<c10::OperatorHandle> overloads_of(const c10::OperatorHandle& op);
/// The overload that puts its results into tensors that follow the arguments, if that has a kernel of its own on
/// `device`. The others would compute the results elsewhere, and copy them.
std::optional<c10::OperatorHandle> out_form_of(const c10::OperatorHandle& op, at::Device device);

/// While it lives, this thread's ops skip autocast.
class WithoutAutocast {
  c10::impl::ExcludeDispatchKeyGuard guard_{c10::autocast_dispatch_keyset};
};

/// While it lives, they skip autograd too, as those do that an `Interceptor` sees.
class BelowAutograd {
 public:
  /// While the result lives, they go their usual way again.
  [[nodiscard]] auto lift() const { return c10::impl::ForceDispatchKeyGuard(usual_); }

 private:
  c10::impl::LocalDispatchKeySet usual_ = c10::impl::tls_local_dispatch_key_set();
  c10::impl::ExcludeDispatchKeyGuard guard_{c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                            c10::autocast_dispatch_keyset};
};

/// While the result lives, no profiler or audit sees this thread's ops.
[[nodiscard]] inline auto unobserved() { return at::DisableRecordFunctionGuard(); }

}  // namespace fulgur::detail
