// Reads the samples of a `FileDataModule` from one file or folder.
#pragma once

#include <fulgur/core/context.h>
#include <fulgur/supervised/file_data_options.h>
#include <fulgur/supervised/supervised_batch.h>

namespace fulgur::detail {

enum class SampleFormat { Arrays, Table, Images };

SampleFormat format_of_samples(const std::filesystem::path& path);

/// Only the samples of `Stage::Predict` have ids, and they may lack the target. The arrays that the model was
/// `trained_on` are the inputs, in that order, unless the options or the file have others.
SupervisedBatch array_samples(const std::filesystem::path& path, FileDataModuleOptions options, Stage stage,
                              const std::vector<std::string>& trained_on, bool needs_id);

/// Throws if it has no samples.
Table table_for(const std::filesystem::path& path, const FileDataModuleOptions& options, Stage stage);

/// All but the target and the id, unless the options name them.
std::vector<std::string> input_columns(const Table& table, const FileDataModuleOptions& options);
/// Throws if the target is one of the `columns`.
void check_target_is_no_input(const Table& table, const std::vector<std::string>& columns,
                              const FileDataModuleOptions& options);

/// Training has the random steps, and evaluation the fixed ones that correspond to them.
ImageFolder::Options image_options_for(Stage stage, ImageFolder::Options options);

}  // namespace fulgur::detail
