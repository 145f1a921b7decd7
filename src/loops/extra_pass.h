// An epoch of `training_step` without training.
#pragma once

#include "loops/call_parts.h"

namespace fulgur::detail {

/// See `Context::check_replay` and `Context::replay_training_data`.
void check_extra_pass(CallParts& parts);
Group run_extra_pass(CallParts& parts);

/// Runs the step of `stage` on `batch` as this rank alone, only to see whether it throws. Nothing notices.
void rehearse_step(CallParts& parts, Stage stage, AnyBatch batch);

}  // namespace fulgur::detail
