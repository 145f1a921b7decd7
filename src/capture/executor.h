#pragma once

#include <c10/util/FunctionRef.h>

#include "base/scope.h"
#include "capture/recording.h"

namespace fulgur::detail {

/// Receives each entry that is no op, with its tensors. Those of a loss or a gradient are the receiver's to keep.
using Receiver = c10::function_ref<void(const Entry&, std::span<at::Tensor>)>;

/// One way to run a recording. The backward pass comes right after the forward pass, or not at all.
class Executor : NonCopyable {
 public:
  virtual ~Executor() = default;

  /// Does what must come before `run`, and computes nothing. Returns false if another executor has to run this phase.
  virtual bool prepare(Phase phase, const Addresses& addresses) = 0;
  virtual void run(Phase phase, const Addresses& addresses, Receiver receive) = 0;
  /// Frees what it holds from earlier runs.
  virtual void release() = 0;
};

}  // namespace fulgur::detail
