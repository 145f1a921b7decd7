// In "16-true" and "bf16-true", an exported model's weights are narrowed, while its data and its tables are not. Its
// program was written for one type.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "libtorch/models/placement.h"
#include "models/interpreter.h"

namespace fulgur::detail {

/// `function`, which calls `op`, made to take tensors of both types. Arithmetic and losses go by the wider one, and
/// anything else, such as a product with a weight, by the narrower.
Block::Function taking_mixed_types(Block::Function function, const c10::OperatorHandle& op,
                                   const ModelPlacement& placement);

}  // namespace fulgur::detail
