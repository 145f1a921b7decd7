#pragma once

#include "loops/call_parts.h"

namespace fulgur::detail {

struct StartingPoint;

/// Tells the schedulers whose length is unset how often this run will step them. Throws if that can't be known. It
/// comes before anything is restored from `start`, which may be null.
void give_schedules_their_lengths(CallParts& parts, const StartingPoint* start);

}  // namespace fulgur::detail
