#include <fulgur/supervised/file_data_module.h>

#include <algorithm>

#include "base/messages.h"
#include "supervised/meaning.h"
#include "supervised/sample_files.h"

namespace fulgur {

using detail::SampleFormat;

FileDataModule::FileDataModule(Options options)
    : given_(std::move(options)), options_(given_), classes_(options_.images.classes) {
  depends_on("data.train", options_.train);
  depends_on("data.val", options_.val);
  if (!options_.target.empty()) depends_on_setting("the target", detail::plain_name(options_.target));
  // Another order is for `load_state_dict` to judge.
  std::vector<std::string> inputs;
  std::ranges::transform(options_.inputs, std::back_inserter(inputs), detail::plain_name);
  std::ranges::sort(inputs);
  if (!inputs.empty()) depends_on_setting("the choice of inputs", detail::join(inputs));
  detail::require_at_least("FileDataModule", "batch_size", options_.batch_size, 1);
}

DataLoader<SupervisedBatch> FileDataModule::loader(const std::filesystem::path& path, Stage stage) {
  const DataLoaderOptions batches{.batch_size = options_.batch_size,
                                  .drop_last = stage == Stage::Fit && options_.drop_last,
                                  .num_workers = options_.num_workers,
                                  .shuffle = stage == Stage::Fit && options_.shuffle};
  const SampleFormat format = detail::format_of_samples(path);
  if (format == SampleFormat::Arrays) {
    if (stage == Stage::Fit && arrays_.empty()) arrays_ = options_.inputs;
    return {detail::array_samples(path, options_, stage, arrays_), batches};
  }

  // Classes and columns are the training data's, from a checkpoint or from the data itself.
  const bool has_training = !options_.train.empty() && detail::format_of_samples(options_.train) == format;
  const std::filesystem::path& reference = has_training ? options_.train : path;
  if (format == SampleFormat::Images) {
    has_images_ = true;
    if (stage != Stage::Predict && (classes_.empty() || may_gain_classes_))
      learn_classes(given_.images.classes.empty() ? ImageFolder(reference).classes() : given_.images.classes);
    ImageFolder::Options images = options_.images;
    images.classes = classes_;
    return {detail::image_samples(path, images, stage), batches};
  }
  const Table table = detail::table_for(path, options_, stage);
  if (columns_.empty() || may_gain_classes_) {
    const Table first = reference == path ? table : detail::table_for(reference, options_, Stage::Fit);
    if (columns_.empty()) columns_ = detail::input_columns(first, options_);
    if (stage != Stage::Predict || has_training) learn_classes(detail::target_classes(first, options_));
  }
  return {detail::table_samples(table, options_, stage, columns_, classes_), batches};
}

void FileDataModule::learn_classes(const std::vector<std::string>& found) {
  const bool merges = std::exchange(may_gain_classes_, false) && !classes_.empty() && !found.empty();
  classes_ = merges ? detail::with_new_classes(classes_, found) : found;
}

DataLoader<SupervisedBatch> FileDataModule::train_dataloader() {
  detail::require(!options_.train.empty(), "FileDataModule: there is no training data. Name it in data.train.");
  return loader(options_.train, Stage::Fit);
}

DataLoaders<SupervisedBatch> FileDataModule::val_dataloader() {
  if (!options_.val.empty()) return loader(options_.val, Stage::Validate);
  detail::require(context().stage() == Stage::Fit, "FileDataModule: there is no validation data. Name it in data.val.");
  return {};
}

DataLoaders<SupervisedBatch> FileDataModule::test_dataloader() {
  detail::require(!options_.test.empty(), "FileDataModule: there is no test data. Name it in data.test.");
  return loader(options_.test, Stage::Test);
}

DataLoaders<SupervisedBatch> FileDataModule::predict_dataloader() {
  detail::require(!options_.predict.empty(),
                  "FileDataModule: there is no data to predict on. Name it in data.predict.");
  return loader(options_.predict, Stage::Predict);
}

FileDataModule::OutputNames FileDataModule::output_names() const {
  OutputNames names{.classes = classes_, .id = options_.id};
  if (!options_.target.empty()) names.targets = {options_.target};
  return names;
}

State FileDataModule::state_dict() const {
  State state =
      State::Dict{{"classes", State::of(classes_)},
                  {"columns", State::of(columns_)},
                  {"arrays", State::of(arrays_)},
                  {"id", options_.id},
                  {"target", options_.target},
                  {"missing", options_.table.missing ? State(detail::text("{}", *options_.table.missing)) : State()}};
  if (has_images_) state["images"] = State::of(options_.images);
  return state;
}

void FileDataModule::load_state_dict(const State& state) {
  const auto saved = [&]<class T>(std::string_view key, const T& otherwise) {
    return state.find(key) && !state.at(key).is_null() ? state.at(key).as<T>() : otherwise;
  };
  using Names = std::vector<std::string>;
  const Stage stage = context().stage();
  const bool is_warm_start = stage == Stage::Fit && context().ckpt_path().empty();
  const Names classes = saved("classes", Names());
  const Names columns = saved("columns", Names());
  Options options = given_;
  detail::check_same_list("data.inputs", given_.inputs, columns);
  // A run that began from other weights may have numbered the classes that it was given otherwise.
  const auto is_known = [&](const std::string& name) { return std::ranges::count(classes, name) > 0; };
  const bool resumes_with_known = stage == Stage::Fit && std::ranges::all_of(given_.images.classes, is_known);
  if (!is_warm_start && !resumes_with_known)
    detail::check_same_list("data.images.classes", given_.images.classes, classes);
  if (state.find("images"))
    options.images = detail::reconciled(given_.images, saved("images", ImageFolder::Options()), stage, is_warm_start);
  if (const auto missing = detail::parse_number<double>(saved("missing", std::string()))) {
    detail::require(
        detail::text("{}", given_.table.missing.value_or(*missing)) == detail::text("{}", *missing),
        "its model was trained with {} for a missing cell, and data.table.missing is {}. Leave that option out.",
        *missing, given_.table.missing.value_or(0));
    options.table.missing = missing;
  }
  if (options.target.empty()) options.target = saved("target", std::string());
  if (options.id.empty()) options.id = saved("id", std::string());

  options_ = std::move(options);
  classes_ = classes;
  columns_ = columns;
  arrays_ = saved("arrays", Names());
  has_images_ = state.find("images") != nullptr;
  may_gain_classes_ = is_warm_start;
}

}  // namespace fulgur
