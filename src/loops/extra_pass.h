// An epoch of `training_step` without training.
#pragma once

#include "loops/call_parts.h"

namespace fulgur::detail {

/// See `Context::check_replay` and `Context::replay_training_data`.
void check_extra_pass(CallParts& parts);
Group run_extra_pass(CallParts& parts);

}  // namespace fulgur::detail
