// Reads the samples of a `FileDataModule` from a file or folder of arrays.
#pragma once

#include <fulgur/core/context.h>
#include <fulgur/supervised/file_data_options.h>

#include "supervised/model_needs.h"

namespace fulgur::detail {

struct ArraySamples {
  SupervisedBatch samples;
  /// The different texts of a target of text, sorted. The target then has each sample's place among them.
  std::vector<std::string> classes{};
};

bool has_text_target(const std::filesystem::path& path, const FileDataModuleOptions& options);

/// Only the samples of `Stage::Predict` have ids, and they may lack the target. The arrays that the model was
/// `trained_on` are the inputs, in that order, unless the options or the file have others.
ArraySamples array_samples(const std::filesystem::path& path, FileDataModuleOptions options, Stage stage,
                           const ModelNeeds& needs, const std::vector<std::string>& trained_on, bool needs_id);

}  // namespace fulgur::detail
