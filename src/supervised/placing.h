#pragma once

#include <fulgur/supervised/supervised_batch.h>

namespace fulgur::detail {

std::int64_t samples_in(const SupervisedBatch& batch);

/// Without the last `padding` of its rows, if it has one for each of the `samples`.
at::Tensor without_padding(const at::Tensor& rows, std::int64_t samples, std::int64_t padding);
SupervisedBatch without_padding(SupervisedBatch batch, std::int64_t padding);

/// Its target, if it has one, and then the further ones.
std::vector<at::Tensor> targets_of(const SupervisedBatch& batch);
/// Its inputs, and then its targets.
std::vector<at::Tensor*> tensors_in(SupervisedBatch& batch);

/// The batch's tensors in the order of the model's inputs, which have these `names`: by name where that tells, and the
/// others in the places that are left. Several targets go by their order. Throws rather than let an array take the
/// place of the target.
std::vector<at::Tensor> placed_inputs(const SupervisedBatch& batch, const std::vector<std::string>& names,
                                      bool takes_target);

/// Whether it is a name under which models take their target, such as "labels".
bool is_usual_for_target(const std::string& name);

}  // namespace fulgur::detail
