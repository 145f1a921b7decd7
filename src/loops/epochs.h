#pragma once

#include "loops/trainer_state.h"

namespace fulgur::detail {

/// For a fit whose one epoch lasts until its end. Throws if an option, a scheduler or a callback would wait for
/// another.
void check_needs_no_epochs(const TrainerState& trainer, bool steps_schedulers);

}  // namespace fulgur::detail
