#pragma once

// The "loops" entry of a checkpoint, in which Lightning keeps its position.

#include <fulgur/state/state.h>

#include "core/cursor.h"

namespace fulgur::detail {

/// What makes Lightning go on from `cursor`.
State lightning_loops(const Cursor& cursor);

/// Where the run that wrote `checkpoint` stood. Within an epoch that is just after a batch or its validation, and the
/// batch isn't counted in `logger_step` yet: `next` is `Validation` if one may be due, and `Batch` if not.
Cursor cursor_from_lightning(const State& checkpoint);

}  // namespace fulgur::detail
