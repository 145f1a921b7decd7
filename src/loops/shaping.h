#pragma once

#include "loops/call_parts.h"

namespace fulgur::detail {

/// Collective. Shows a module that is `DataShaped` its training data, or in place of that the caller's `first` batch.
void adapt_to_data(CallParts& parts, const AnyBatch& first = {});

}  // namespace fulgur::detail
