#include "supervised/sample_files.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/messages.h"
#include "formats/table_formats.h"
#include "storage/storage.h"
#include "supervised/table_columns.h"

namespace fulgur::detail {
namespace {

/// The share of the shorter side that evaluation keeps after training on resized crops: 224 of 256, by convention.
constexpr double center_share = 0.875;

/// Throws for a missing target, unless the options drop its row.
Table with_targets(const Table& table, const std::filesystem::path& path, const FileDataModuleOptions& options) {
  std::set<std::int64_t> lacking;
  for (const std::string& column : options.target) {
    const std::vector<std::int64_t> rows = table.missing_rows(column);
    if (!rows.empty() && !options.drop_missing_targets)
      refuse_missing_target(table.where(rows.front(), column), std::ssize(rows));
    lacking.insert(rows.begin(), rows.end());
  }
  if (lacking.empty()) return table;
  tell_of_dropped(path, std::ssize(lacking), table.size());
  return table.without_rows({lacking.begin(), lacking.end()});
}

}  // namespace

SampleFormat format_of_samples(const std::filesystem::path& path) {
  if (is_table_file(path)) return SampleFormat::Table;
  if (std::error_code shows_on_opening; std::filesystem::is_directory(path, shows_on_opening)) {
    const auto is_array = [](const std::filesystem::path& file) { return file.extension() == ".npy"; };
    return std::ranges::any_of(storage_of(path).list(path, 0), is_array) ? SampleFormat::Arrays : SampleFormat::Images;
  }
  return SampleFormat::Arrays;
}

void refuse_missing_target(const std::string& where, std::int64_t count) {
  fail(
      "FileDataModule: {}: the target is missing{}. Fill it in, or set data.drop_missing_targets to true to leave such "
      "rows out.",
      where, count > 1 ? text(", in {} rows in all", count) : "");
}

void tell_of_dropped(const std::filesystem::path& path, std::int64_t dropped, std::int64_t all) {
  require(dropped < all, "FileDataModule: no row of {:?} has a target. Check data.target.", path.string());
  inform("the target is missing in {} of the {} rows of {:?}, and those are left out.", dropped, all, path.string());
}

Table table_for(const std::filesystem::path& path, const FileDataModuleOptions& options, Stage stage) {
  TableOptions layout = options.table;
  // Without ids, only its place tells which row a prediction is for.
  layout.keep_blank_rows = layout.keep_blank_rows || (stage == Stage::Predict && options.id.empty());
  Table table(path, layout);
  if (stage == Stage::Predict && !layout.keep_blank_rows && !table.has(options.id)) {
    layout.keep_blank_rows = true;
    table = Table(path, layout);
  }
  require(table.size() > 0, "FileDataModule: {:?} has no samples, only a header. Check that it was written whole.",
          path.string());
  return stage == Stage::Predict ? table : with_targets(table, path, options);
}

std::vector<std::string> input_columns(const Table& table, const FileDataModuleOptions& options) {
  for (const std::string& column : options.inputs) {
    require(!is_among(table, column, options.target),
            "FileDataModule: the target {:?} is one of the inputs too, so the model would be told the answer. Take it "
            "out of data.inputs.",
            column);
  }
  if (!options.inputs.empty()) return options.inputs;
  std::vector<std::string> columns = table.columns();
  std::erase_if(columns, [&](const std::string& column) {
    return is_among(table, column, options.target) || is_among(table, column, {options.id});
  });
  return columns;
}

void check_target_is_no_input(const Table& table, const std::vector<std::string>& columns,
                              const FileDataModuleOptions& options, std::string_view for_others) {
  for (const std::string& target : options.target) {
    require(!is_among(table, target, columns),
            "FileDataModule: the target {:?} is one of the columns that these weights take, so the model would be "
            "told the answer. Name another target. For other inputs, {} and name the columns in data.inputs.",
            target, for_others);
  }
}

ImageFolder::Options image_options_for(Stage stage, ImageFolder::Options options) {
  const bool is_resized = !options.random_resized_crop.empty();
  const std::vector<std::int64_t> random_size = is_resized ? options.random_resized_crop : options.random_crop;
  if (stage == Stage::Fit) {
    if (!random_size.empty()) options.center_crop = {};
    if (is_resized) options.resize = {};
    return options;
  }
  if (options.center_crop.empty()) options.center_crop = random_size;
  if (is_resized && options.resize.empty())
    options.resize = {std::llround(static_cast<double>(std::ranges::max(options.center_crop)) / center_share)};
  options.horizontal_flip = 0;
  options.random_crop = options.random_resized_crop = {};
  return options;
}

}  // namespace fulgur::detail
