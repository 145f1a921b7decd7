#include "supervised/sample_files.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include <ATen/ATen.h>

#include <fulgur/data/arrays.h>

#include "base/messages.h"
#include "formats/numerals.h"
#include "storage/storage.h"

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

/// The table knows which spellings mean the same column.
bool is_same_column(const Table& table, const std::string& one, const std::string& other) {
  return table.has(one) && table.has(other) && table.position(one) == table.position(other);
}

bool has_only_numbers(const Table& table, const std::string& column) try {
  table.column(column, at::kDouble);
  table.check_filled(column);
  return true;
} catch (const Error&) {
  return false;
}

class ImageSamples final : public Dataset<SupervisedBatch> {
 public:
  ImageSamples(ImageFolder images, bool with_ids) : images_(std::move(images)), with_ids_(with_ids) {}

  std::int64_t size() const override { return images_.size(); }

  SupervisedBatch get(const Draw& draw) const override {
    auto [image, label] = images_.get(draw);
    SupervisedBatch sample{.inputs = {std::move(image)}, .target = std::move(label), .target_is_class = true};
    if (with_ids_) sample.ids = {images_.path(draw.index).string()};
    return sample;
  }

 private:
  ImageFolder images_;
  bool with_ids_;
};

}  // namespace

SampleFormat format_of_samples(const std::filesystem::path& path) {
  if (std::error_code shows_on_opening; std::filesystem::is_directory(path, shows_on_opening)) {
    const auto is_array = [](const std::filesystem::path& file) { return file.extension() == ".npy"; };
    return std::ranges::any_of(storage_of(path).list(path, 0), is_array) ? SampleFormat::Arrays : SampleFormat::Images;
  }
  const std::string extension = lowercase(path.extension().string());
  const bool is_table = extension == ".csv" || extension == ".tsv" || extension == ".tab" || extension == ".txt";
  return is_table ? SampleFormat::Table : SampleFormat::Arrays;
}

SupervisedBatch array_samples(const std::filesystem::path& path, FileDataModuleOptions options, Stage stage,
                              const std::vector<std::string>& trained_on) {
  if (std::ranges::is_permutation(options.inputs, trained_on)) options.inputs = trained_on;
  const bool needs_target = stage != Stage::Predict && !options.target.empty();
  std::vector<std::string> named = options.inputs;
  if (needs_target) named.push_back(options.target);
  // Unless the options say it all, the file has to show what else it has.
  std::map<std::string, at::Tensor> arrays;
  if (options.inputs.empty() || stage == Stage::Predict) arrays = load_arrays(path);
  std::erase_if(named, [&](const std::string& name) { return arrays.contains(name); });
  if (!named.empty()) arrays.merge(load_arrays(path, named));

  if (options.inputs.empty() &&
      std::ranges::all_of(trained_on, [&](const auto& name) { return arrays.contains(name); }))
    options.inputs = trained_on;
  SupervisedBatch samples{.input_names = options.inputs, .target_name = options.target};
  if (options.inputs.empty()) {
    std::ranges::copy_if(std::views::keys(arrays), std::back_inserter(samples.input_names),
                         [&](const std::string& name) { return name != options.target && name != options.id; });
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
  if (arrays.contains(options.target)) samples.target = take(options.target);
  if (stage == Stage::Predict && !options.id.empty()) samples.ids = ids_of(path, options.id, arrays);
  return samples;
}

Table table_for(const std::filesystem::path& path, const FileDataModuleOptions& options, Stage stage) {
  TableOptions layout = options.table;
  // Without ids, only its place tells which row a prediction is for.
  layout.keep_blank_rows = layout.keep_blank_rows || (stage == Stage::Predict && options.id.empty());
  Table table(path, layout);
  require(table.size() > 0, "FileDataModule: {:?} has no samples, only a header. Check that it was written whole.",
          path.string());
  return table;
}

std::vector<std::string> input_columns(const Table& table, const FileDataModuleOptions& options) {
  const auto is_target = [&](const std::string& column) { return is_same_column(table, column, options.target); };
  require(
      std::ranges::none_of(options.inputs, is_target),
      "FileDataModule: the target {:?} is one of the inputs too, so the model would be told the answer. Take it out "
      "of data.inputs.",
      options.target);
  if (!options.inputs.empty()) return options.inputs;
  std::vector<std::string> columns = table.columns();
  std::erase_if(columns, [&](const std::string& column) {
    return is_target(column) || is_same_column(table, column, options.id);
  });
  return columns;
}

std::vector<std::string> target_classes(const Table& table, const FileDataModuleOptions& options) {
  // A column of amounts has as many classes as rows, which take long to sort.
  if (!table.has(options.target) || has_only_numbers(table, options.target)) return {};
  std::vector<std::string> classes = table.classes(options.target);
  // A single number among them makes the others bad cells, rather than each number a class.
  if (std::ranges::any_of(classes, is_numeral)) classes.clear();
  return classes;
}

SupervisedBatch table_samples(const Table& table, const FileDataModuleOptions& options, Stage stage,
                              const std::vector<std::string>& columns, const std::vector<std::string>& classes) {
  require(
      std::ranges::none_of(columns, [&](const auto& column) { return is_same_column(table, column, options.target); }),
      "FileDataModule: the target {:?} is one of the columns that these weights take, so the model would be "
      "told the answer. Name another target, or turn strict off and name the columns in data.inputs.",
      options.target);
  SupervisedBatch samples{.inputs = {table.matrix(columns, at::kDouble)}, .target_name = options.target};
  if (stage == Stage::Predict) {
    if (!options.id.empty()) samples.ids = table.strings(options.id);
  } else if (!classes.empty()) {
    samples.target = table.labels(options.target, classes);
    samples.target_is_class = true;
  } else if (!options.target.empty()) {
    table.check_filled(options.target);
    samples.target = table.column(options.target, at::kDouble);
    if (const at::Tensor whole = samples.target.to(at::kLong); whole.to(at::kDouble).equal(samples.target))
      samples.target = whole;
  }
  return samples;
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

std::shared_ptr<Dataset<SupervisedBatch>> image_samples(const std::filesystem::path& path, ImageFolder::Options options,
                                                        Stage stage) {
  options = image_options_for(stage, std::move(options));
  const bool predicts = stage == Stage::Predict;
  return std::make_shared<ImageSamples>(predicts ? ImageFolder::unlabeled(path, options) : ImageFolder(path, options),
                                        predicts);
}

}  // namespace fulgur::detail
