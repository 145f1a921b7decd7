// From what `predict_step` returns to what a user wants to read.
#pragma once

#include <fulgur/supervised/file_data_module.h>
#include <fulgur/supervised/supervised_module.h>

#include "callbacks/result_file.h"

namespace fulgur::detail {

/// The ids, the predicted classes or amounts under the target's name, and the probabilities. Where the loss doesn't
/// tell what the model's outputs mean, they stay as they are.
ResultBatch predicted_columns(const SupervisedModule& module, const SupervisedPrediction& prediction,
                              const FileDataModule::OutputNames& names, std::int64_t samples);

/// Its tensors and vectors of strings, in their order.
ResultBatch predicted_columns(const AnyBatch& prediction);

}  // namespace fulgur::detail
