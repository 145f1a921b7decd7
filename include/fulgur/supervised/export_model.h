#pragma once

#include <filesystem>

#include <fulgur/data/table.h>
#include <fulgur/models/loaded_model.h>

namespace fulgur {

struct ExportModelOptions {
  /// The folder of Transformers or PEFT that the model came from. With it, the target becomes a folder of that kind.
  std::filesystem::path original{};
};

/// Writes a `SupervisedModule` for use elsewhere, from a checkpoint or from the best one in a run's folder. It is
/// `fulgur export`. The `target` is a .pt2 file in eval mode that stands alone and prepares its own inputs, or for a
/// TorchScript model a file of that kind. Throws if it exists, and writes all of it or nothing.
void export_model(const std::filesystem::path& source, const std::filesystem::path& target,
                  const ExportModelOptions& options = {});

/// The input of an exported `model` for each row of a table's file, which is read as the training data was: by the
/// columns' names, with its categories and gaps.
at::Tensor table_input(const LoadedModel& model, const std::filesystem::path& table, const TableOptions& options = {});

}  // namespace fulgur
