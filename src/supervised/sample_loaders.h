// Loaders of all samples of a file, or of some.
#pragma once

#include <optional>

#include <fulgur/data/loader.h>

#include "supervised/model_needs.h"
#include "supervised/split.h"

namespace fulgur::detail {

/// The first batch of `samples`, in their own order.
SupervisedBatch first_batch(const SupervisedBatch& samples, const FileDataModuleOptions& options);

/// Copies no more than a batch at a time, since `samples` may be larger than memory. Prediction trims nothing, so that
/// all its outputs have one shape.
DataLoader<SupervisedBatch> loader_of(SupervisedBatch samples, std::optional<Indices> chosen,
                                      const FileDataModuleOptions& options, Stage stage, const ModelNeeds& needs);

/// Only in prediction do they have ids.
DataLoader<SupervisedBatch> loader_of(ImageFolder images, std::optional<Indices> chosen,
                                      const FileDataModuleOptions& options, Stage stage);

}  // namespace fulgur::detail
