#pragma once

#include <fulgur/models/loaded_model.h>

#include "libtorch/models/graph.h"

namespace fulgur::detail {

struct LoadedModelAccess {
  static std::shared_ptr<LoadedModel> load(const std::filesystem::path& path, const LoadModelOptions& options);
  /// One whose graph is an `Mlp`.
  static std::shared_ptr<LoadedModel> mlp(const std::vector<std::int64_t>& hidden, const std::string& activation);
  /// What tells its ops and the shapes of its weights.
  static std::uint32_t structure(const LoadedModel& model);
  /// Those that its code writes to even in eval mode, since it has only one file.
  static std::vector<at::Tensor> buffers_written_in_evaluation(const LoadedModel& model);
  /// Whether its code changes any but those of its batch norms.
  static bool writes_buffers(const LoadedModel& model);
  /// The one that runs in the model's present mode.
  static ModelGraph& graph(const LoadedModel& model);
};

}  // namespace fulgur::detail
