#pragma once

#include <functional>

#include <ATen/ThreadLocalState.h>
#include <ATen/core/Tensor.h>

#include "base/scope.h"

namespace fulgur::detail {

/// While it lives, autograd saves no tensor on this thread. It gives each to `pack`, and saves what that returns: a way
/// to get the tensor back.
class SavedTensorHooks {
 public:
  using Unpack = std::function<at::Tensor()>;
  using Pack = std::function<Unpack(const at::Tensor&)>;

  explicit SavedTensorHooks(Pack pack);

 private:
  Pack pack_;
  ScopedValue<const Pack*> current_;
};

/// All that LibTorch keeps for this thread, such as the modes of gradients and of autocast, as it is now.
class ThreadModes {
 public:
  /// While the result lives, the calling thread has them.
  [[nodiscard]] auto apply() const { return at::ThreadLocalStateGuard(state_); }

 private:
  at::ThreadLocalState state_;
};

}  // namespace fulgur::detail
