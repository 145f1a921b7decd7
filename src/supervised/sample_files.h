// Reads the samples of a `FileDataModule` from one file or folder.
#pragma once

#include <fulgur/supervised/file_data_module.h>

namespace fulgur::detail {

enum class SampleFormat { Arrays, Table, Images };

SampleFormat format_of_samples(const std::filesystem::path& path);

/// Only the samples of `Stage::Predict` have ids, and they may lack the target. The arrays that the model was
/// `trained_on` are the inputs, in that order, unless the options or the file have others.
SupervisedBatch array_samples(const std::filesystem::path& path, FileDataModuleOptions options, Stage stage,
                              const std::vector<std::string>& trained_on);

/// Throws if it has no samples.
Table table_for(const std::filesystem::path& path, const FileDataModuleOptions& options, Stage stage);

/// All but the target and the id, unless the options name them.
std::vector<std::string> input_columns(const Table& table, const FileDataModuleOptions& options);
/// None if the target is a column of numbers.
std::vector<std::string> target_classes(const Table& table, const FileDataModuleOptions& options);
/// Throws if the target is one of the `columns`.
SupervisedBatch table_samples(const Table& table, const FileDataModuleOptions& options, Stage stage,
                              const std::vector<std::string>& columns, const std::vector<std::string>& classes);

/// Training has the random steps, and evaluation the fixed ones that correspond to them.
ImageFolder::Options image_options_for(Stage stage, ImageFolder::Options options);
std::shared_ptr<Dataset<SupervisedBatch>> image_samples(const std::filesystem::path& path, ImageFolder::Options options,
                                                        Stage stage);

}  // namespace fulgur::detail
