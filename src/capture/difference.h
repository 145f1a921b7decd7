#pragma once

#include "capture/recording.h"

namespace fulgur::detail {

/// The first way in which a step has done something else than `recorded`, as `Unreplayable` would say it.
std::optional<std::string> difference(const Recording& recorded, const Recording& step, bool forward_only = false);

}  // namespace fulgur::detail
