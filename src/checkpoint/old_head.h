#pragma once

#include <fulgur/core/data_module.h>

#include "checkpoint/checkpoint.h"

namespace fulgur::detail {

/// Makes `checkpoint` leave the tensors of `module` alone that it has in another shape, and says which they are.
///
/// `data`, which may be null, has been given what the weights mean. If that has a list of "classes", and a tensor with
/// a row for each is left out, it is given the same with an empty list: their numbers went with that head.
void leave_out_old_head(Checkpoint& checkpoint, const torch::nn::Module& module, DataModuleBase* data);

}  // namespace fulgur::detail
