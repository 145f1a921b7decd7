#include <fulgur/supervised/file_data_module.h>

#include "base/messages.h"
#include "supervised/sample_files.h"

namespace fulgur {

using detail::SampleFormat;

FileDataModule::FileDataModule(Options options) : options_(std::move(options)), classes_(options_.images.classes) {
  detail::require_at_least("FileDataModule", "batch_size", options_.batch_size, 1);
}

DataLoader<SupervisedBatch> FileDataModule::loader(const std::filesystem::path& path, Stage stage) {
  const DataLoaderOptions batches{.batch_size = options_.batch_size,
                                  .drop_last = stage == Stage::Fit && options_.drop_last,
                                  .num_workers = options_.num_workers,
                                  .shuffle = stage == Stage::Fit && options_.shuffle};
  const SampleFormat format = detail::format_of_samples(path);
  if (format == SampleFormat::Arrays) return {detail::array_samples(path, options_, stage), batches};

  // Classes and columns are the training data's, from a checkpoint or from the data itself.
  const bool has_training = !options_.train.empty() && detail::format_of_samples(options_.train) == format;
  const std::filesystem::path& reference = has_training ? options_.train : path;
  if (format == SampleFormat::Images) {
    ImageFolder::Options images = options_.images;
    if (stage != Stage::Predict && classes_.empty()) classes_ = ImageFolder(reference).classes();
    images.classes = stage == Stage::Predict ? std::vector<std::string>() : classes_;
    return {detail::image_samples(path, images, stage), batches};
  }
  const Table table(path, options_.table);
  if (columns_.empty()) {
    const Table first = reference == path ? table : Table(reference, options_.table);
    columns_ = detail::input_columns(first, options_);
    classes_ = detail::target_classes(first, options_);
  }
  const std::vector<std::string>& columns = options_.inputs.empty() ? columns_ : options_.inputs;
  return {detail::table_samples(table, options_, stage, columns, classes_), batches};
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

State FileDataModule::state_dict() const {
  return State::Dict{{"classes", State::of(classes_)}, {"columns", State::of(columns_)}};
}

void FileDataModule::load_state_dict(const State& state) {
  classes_ = state.at("classes").as<std::vector<std::string>>();
  columns_ = state.at("columns").as<std::vector<std::string>>();
}

}  // namespace fulgur
