// Reads the samples of a `FileDataModule` from one file or folder.
#pragma once

#include <fulgur/supervised/file_data_module.h>

namespace fulgur::detail {

enum class SampleFormat { Arrays, Table, Images };

SampleFormat format_of_samples(const std::filesystem::path& path);

/// Only the samples of `Stage::Predict` have ids, and they may lack the target.
SupervisedBatch array_samples(const std::filesystem::path& path, const FileDataModuleOptions& options, Stage stage);

/// All but the target and the id, unless the options name them.
std::vector<std::string> input_columns(const Table& table, const FileDataModuleOptions& options);
/// None if the target is a column of numbers.
std::vector<std::string> target_classes(const Table& table, const FileDataModuleOptions& options);
SupervisedBatch table_samples(const Table& table, const FileDataModuleOptions& options, Stage stage,
                              const std::vector<std::string>& columns, const std::vector<std::string>& classes);

std::shared_ptr<Dataset<SupervisedBatch>> image_samples(const std::filesystem::path& path, ImageFolder::Options options,
                                                        Stage stage);

}  // namespace fulgur::detail
