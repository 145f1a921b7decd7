#include "supervised/sample_files.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include <ATen/ATen.h>

#include <fulgur/data/arrays.h>

#include "base/messages.h"
#include "formats/table_formats.h"
#include "storage/storage.h"
#include "supervised/table_columns.h"

namespace fulgur::detail {
namespace {

/// The share of the shorter side that evaluation keeps after training on resized crops: 224 of 256, by convention.
constexpr double center_share = 0.875;

std::vector<std::string> ids_of(const std::filesystem::path& path, const std::string& name,
                                const std::map<std::string, at::Tensor>& numeric) {
  const auto found = numeric.find(name);
  if (found == numeric.end()) return load_strings(path, name);
  require(found->second.dim() == 1 && at::isIntegralType(found->second.scalar_type(), /*includeBool=*/false),
          "FileDataModule: the ids in {:?} are no list of integers or strings. Name another array than {:?}.",
          path.string(), name);
  const at::Tensor numbers = found->second.to(at::kLong).contiguous();
  std::vector<std::string> ids;
  for (const std::int64_t number : std::span(numbers.const_data_ptr<std::int64_t>(), numbers.numel()))
    ids.push_back(std::to_string(number));
  return ids;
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

SupervisedBatch array_samples(const std::filesystem::path& path, FileDataModuleOptions options, Stage stage,
                              const std::vector<std::string>& trained_on, bool needs_id) {
  if (std::ranges::is_permutation(options.inputs, trained_on)) options.inputs = trained_on;
  std::vector<std::string> named = options.inputs;
  if (stage != Stage::Predict) named.insert(named.end(), options.target.begin(), options.target.end());
  // Unless the options say it all, the file has to show what else it has.
  std::map<std::string, at::Tensor> arrays;
  if (options.inputs.empty() || stage == Stage::Predict) arrays = load_arrays(path);
  std::erase_if(named, [&](const std::string& name) { return arrays.contains(name); });
  if (!named.empty()) arrays.merge(load_arrays(path, named));

  if (options.inputs.empty() &&
      std::ranges::all_of(trained_on, [&](const auto& name) { return arrays.contains(name); }))
    options.inputs = trained_on;
  SupervisedBatch samples{.input_names = options.inputs,
                          .target_name = options.target.empty() ? "" : options.target.front()};
  if (options.inputs.empty()) {
    std::ranges::copy_if(
        std::views::keys(arrays), std::back_inserter(samples.input_names),
        [&](const std::string& name) { return std::ranges::count(options.target, name) == 0 && name != options.id; });
    require(
        samples.input_names.size() == 1,
        "FileDataModule: the inputs in {:?} could be [{}]. List those that the model takes in data.inputs, and name "
        "the target in data.target.",
        path.string(), join(samples.input_names));
  }
  const auto rows_of = [&](const std::string& name) { return arrays.at(name).dim() > 0 ? arrays.at(name).size(0) : 0; };
  const auto take = [&](const std::string& name) {
    const std::string& first = samples.input_names.front();
    require(arrays.at(first).dim() == 0 || rows_of(first) > 0,
            "FileDataModule: {:?} has no samples. Check that it was written whole.", path.string());
    require(rows_of(name) > 0 && rows_of(name) == rows_of(first),
            "FileDataModule: in {:?}, {:?} has the shape {}, and {:?} has {}. Each needs a row for every sample.",
            path.string(), name, arrays.at(name).sizes(), first, arrays.at(first).sizes());
    return arrays.at(name);
  };
  std::ranges::transform(samples.input_names, std::back_inserter(samples.inputs), take);
  for (const std::string& name : options.target) {
    if (!arrays.contains(name)) break;
    (samples.target.defined() ? samples.more_targets.emplace_back() : samples.target) = take(name);
  }
  try {
    if (stage == Stage::Predict && !options.id.empty()) samples.ids = ids_of(path, options.id, arrays);
  } catch (const Error&) {
    if (needs_id) throw;
  }
  return samples;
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
  return table;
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
                              const FileDataModuleOptions& options) {
  for (const std::string& target : options.target) {
    require(!is_among(table, target, columns),
            "FileDataModule: the target {:?} is one of the columns that these weights take, so the model would be "
            "told the answer. Name another target, or turn strict off and name the columns in data.inputs.",
            target);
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
