#pragma once

#include "libtorch/interceptor.h"
#include "state/deferred.h"

namespace fulgur::detail {

/// `value` with `change(tensor)` in place of each defined tensor.
c10::IValue with_tensors(const c10::IValue& value, c10::function_ref<at::Tensor(const at::Tensor&)> change);

/// If the op works element by element, and all that it writes to is sharded, runs it on this rank's rows alone. Its
/// results are then sharded too. Whatever isn't sharded among its arguments is taken to be the same on all ranks.
///
/// Returns what it has written to, or nothing if it hasn't run.
std::optional<std::vector<const ShardedStorage*>> run_on_own_rows(const OpCall& call);

}  // namespace fulgur::detail
