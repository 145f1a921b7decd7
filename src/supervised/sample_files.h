// Reads the samples of a `FileDataModule` from one file or folder.
#pragma once

#include <fulgur/core/context.h>
#include <fulgur/supervised/file_data_options.h>

namespace fulgur::detail {

enum class SampleFormat { Arrays, Table, Images };

SampleFormat format_of_samples(const std::filesystem::path& path);

/// For a file in which `count` samples lack their target, the first of them `where`.
[[noreturn]] void refuse_missing_target(const std::string& where, std::int64_t count);
/// Throws if none is left.
void tell_of_dropped(const std::filesystem::path& path, std::int64_t dropped, std::int64_t all);

/// Throws if it has no samples. Outside `Stage::Predict`, each row has its target.
Table table_for(const std::filesystem::path& path, const FileDataModuleOptions& options, Stage stage);

/// All but the target and the id, unless the options name them.
std::vector<std::string> input_columns(const Table& table, const FileDataModuleOptions& options);
/// Throws if the target is one of the `columns`. `for_others` is what lets the model take other ones.
void check_target_is_no_input(const Table& table, const std::vector<std::string>& columns,
                              const FileDataModuleOptions& options, std::string_view for_others);

/// Training has the random steps, and evaluation the fixed ones that correspond to them.
ImageFolder::Options image_options_for(Stage stage, ImageFolder::Options options);

}  // namespace fulgur::detail
