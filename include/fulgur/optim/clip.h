#pragma once

#include <fulgur/optim/optimizer.h>

namespace fulgur::optim {

/// Scales the optimizer's gradients so that their joint 2-norm is at most `max_norm`. Returns the norm that they had.
at::Tensor clip_grad_norm(Optimizer& optimizer, double max_norm);

/// Clamps each element of the optimizer's gradients to between `-limit` and `limit`.
void clip_grad_value(Optimizer& optimizer, double limit);

}  // namespace fulgur::optim
