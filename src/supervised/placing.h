#pragma once

#include <fulgur/supervised/supervised_batch.h>

namespace fulgur::detail {

/// Its target, if it has one, and then the further ones.
std::vector<at::Tensor> targets_of(const SupervisedBatch& batch);

/// The batch's tensors in the order of the model's inputs, which have these `names`: by name where that tells, and the
/// others in the places that are left. Several targets go by their order. Throws rather than let an array take the
/// place of the target.
std::vector<at::Tensor> placed_inputs(const SupervisedBatch& batch, const std::vector<std::string>& names,
                                      bool takes_target);

}  // namespace fulgur::detail
