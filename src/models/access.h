#pragma once

#include <fulgur/models/loaded_model.h>

#include "libtorch/models/graph.h"
#include "models/exported_file.h"

namespace fulgur::detail {

struct ModelReading {
  /// Of a file of `export_model`, read the model as it was trained: without the preparation, and with its loss.
  bool as_trained = false;
  bool warns = true;
};

struct LoadedModelAccess {
  static std::shared_ptr<LoadedModel> load(const std::filesystem::path& path, const LoadModelOptions& options,
                                           const ModelReading& reading = {});
  /// One whose graph is an `Mlp`. It has a `path` if it has been exported.
  static std::shared_ptr<LoadedModel> mlp(const std::vector<std::int64_t>& hidden, const std::string& activation,
                                          const std::filesystem::path& path = {});
  /// That of its main graph, and then that of the one for evaluation if it has one. An `Mlp` has none.
  static std::vector<ModelFile> files(const LoadedModel& model);
  /// For one that is read as it was trained: the weights of its file that its graph has not taken. Otherwise null.
  static State further_weights(const LoadedModel& model);
  /// The names of the tensors that its main graph writes to, other than the norms' statistics.
  static const std::set<std::string>& written_buffers(const LoadedModel& model);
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
