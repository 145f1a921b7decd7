#pragma once

#include <fulgur/models/loaded_model.h>

#include "models/pretrained_folder.h"

namespace fulgur::detail {

/// The model of Transformers that `model` is or wraps, which came from the folder `original`. `classes` name its
/// scores, if they are known. Errors speak of the original as "it".
PretrainedFolder transformers_folder(const LoadedModel& model, const std::vector<std::string>& classes,
                                     const std::filesystem::path& original);

}  // namespace fulgur::detail
