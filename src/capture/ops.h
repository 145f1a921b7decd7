// What capturing needs to know of LibTorch's ops, beyond what one call of them shows.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "libtorch/dispatcher.h"

namespace fulgur::detail {

/// Whether it only makes a tensor, and leaves it unfilled.
bool only_allocates(const c10::OperatorHandle& op);
/// Whether it looks at no more than the shape and type of its first argument, as `zeros_like` does.
bool copies_only_layout(const c10::OperatorHandle& op);

/// Why this call can't be replayed, if it can't.
std::optional<std::string> objection_to(const c10::OperatorHandle& op, std::span<const c10::IValue> arguments);

/// The overload that puts its results into tensors that follow the arguments, if that has a kernel of its own on
/// `device`. The others would compute the results elsewhere, and copy them.
std::optional<c10::OperatorHandle> out_form_of(const c10::OperatorHandle& op, at::Device device);

}  // namespace fulgur::detail
