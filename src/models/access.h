#pragma once

#include <fulgur/models/loaded_model.h>

#include "models/graph.h"

namespace fulgur::detail {

struct LoadedModelAccess {
  static std::shared_ptr<LoadedModel> load(const std::filesystem::path& path, const LoadModelOptions& options);
  /// The one that runs in the model's present mode.
  static ModelGraph& graph(const LoadedModel& model);
};

}  // namespace fulgur::detail
