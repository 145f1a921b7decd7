#pragma once

#include "checkpoint/checkpoint.h"

namespace fulgur::detail {

/// Lightning's files, and those of formats 1 and 2, have no `Origin`. This works it out from their callbacks' state and
/// from the config in their run's folder, and adds what that says about images to the data module's state.
Origin migrate(Checkpoint& checkpoint);

}  // namespace fulgur::detail
