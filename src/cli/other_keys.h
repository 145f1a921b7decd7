#pragma once

#include "config/merge.h"

namespace fulgur::detail {

/// Rewrites the Trainer's settings that Fulgur has under other names: those of Lightning 1.x, the SLURM plugin, and a
/// strategy's timeout. Says what an old key has become, and throws with the remedy for one that can't be rewritten.
void translate_other_keys(Layer& layer);

}  // namespace fulgur::detail
