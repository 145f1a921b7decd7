#pragma once

#include <fulgur/callbacks/model_checkpoint.h>

namespace fulgur::detail {

/// `options` with their defaults filled in. Throws if they can't work.
ModelCheckpointOptions resolved(ModelCheckpointOptions options);

}  // namespace fulgur::detail
