#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "libtorch/models/placement.h"
#include "models/interpreter.h"

namespace fulgur::detail {

/// One of `torch.ops.higher_order`, which run blocks of their own: `torch.cond`, `torch.while_loop`, and what
/// `torch.no_grad` and `torch.autocast` become. It takes its other arguments from the stack. Empty if it is another.
Block::Function higher_order_function(std::string_view name, std::vector<std::shared_ptr<const Block>> blocks,
                                      const ModelPlacement& placement);

}  // namespace fulgur::detail
