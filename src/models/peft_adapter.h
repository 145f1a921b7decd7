#pragma once

#include <fulgur/models/loaded_model.h>

#include "models/pretrained_folder.h"

namespace fulgur::detail {

bool is_adapter_folder(const std::filesystem::path& folder);

/// The trained values of the adapter in the folder `original`. Throws if training has changed the base model too, which
/// has the weights `untrained`. Errors speak of the original as "it".
PretrainedFolder peft_adapter(const LoadedModel& model, const State& untrained, const std::filesystem::path& original);

}  // namespace fulgur::detail
