// Faster ways to the same bits, for the ops that a small model's step spends its time on.
#pragma once

#include <functional>
#include <span>

#include <ATen/core/dispatch/Dispatcher.h>

namespace fulgur::detail {

using Kernel = std::function<void()>;

/// Something that computes the same bits as `op`, or null. `operands` are its arguments and then its results. The
/// memory of their tensors may be another at each call, but not the layout.
Kernel kernel_for(const c10::OperatorHandle& op, std::span<const c10::IValue> operands);

}  // namespace fulgur::detail
