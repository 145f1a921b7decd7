#pragma once

#include <fulgur/core/module_base.h>
#include <fulgur/state/state_dict.h>

#include "checkpoint/checkpoint.h"

namespace fulgur::detail {

/// Gives `module` the weights of `checkpoint` outside of any call. It changes none of LibTorch's global state.
void load_into(ModuleBase& module, Checkpoint& checkpoint, const LoadOptions& options);

}  // namespace fulgur::detail
