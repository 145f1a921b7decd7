#include "supervised/sample_loaders.h"

#include <algorithm>

#include "base/location.h"
#include "data/rows.h"
#include "supervised/placing.h"
#include "supervised/trimmer.h"

namespace fulgur::detail {
namespace {

DataLoaderOptions batches_for(Stage stage, const FileDataModuleOptions& options) {
  return {.batch_size = options.batch_size,
          .drop_last = stage == Stage::Fit && options.drop_last,
          .num_workers = options.num_workers,
          .shuffle = stage == Stage::Fit && options.shuffle};
}

/// Its samples only say which rows to gather.
class ChosenRows final : public Dataset<std::int64_t> {
 public:
  explicit ChosenRows(Indices chosen) : chosen_(std::move(chosen)) {}

  std::int64_t size() const override { return std::ssize(chosen_); }
  std::int64_t get(const Draw& draw) const override { return chosen_[draw.index]; }

 private:
  Indices chosen_;
};

class ImageSamples final : public Dataset<SupervisedBatch> {
 public:
  /// If the `folder` of the images is given, their ids are their paths, which start with it as it is spelt.
  ImageSamples(ImageFolder images, Indices chosen, std::filesystem::path folder)
      : images_(std::move(images)),
        chosen_(std::move(chosen)),
        folder_(std::move(folder)),
        root_(folder_.empty() ? folder_ : absolute(folder_)) {}

  std::int64_t size() const override { return std::ssize(chosen_); }

  SupervisedBatch get(const Draw& draw) const override {
    const std::int64_t index = chosen_[draw.index];
    auto [image, label] = images_.get({.epoch = draw.epoch, .index = index, .seed = draw.seed});
    SupervisedBatch sample{.inputs = {std::move(image)},
                           .target = std::move(label),
                           .target_is_class = true,
                           .num_classes = std::ssize(images_.classes())};
    if (!folder_.empty()) sample.ids = {(folder_ / images_.path(index).lexically_relative(root_)).string()};
    return sample;
  }

 private:
  ImageFolder images_;
  Indices chosen_;
  std::filesystem::path folder_;
  std::filesystem::path root_;
};

}  // namespace

SupervisedBatch first_batch(const SupervisedBatch& samples, const FileDataModuleOptions& options) {
  return without_padding(samples, std::max<std::int64_t>(samples_in(samples) - options.batch_size, 0));
}

DataLoader<SupervisedBatch> loader_of(SupervisedBatch samples, std::optional<Indices> chosen,
                                      const FileDataModuleOptions& options, Stage stage, const ModelNeeds& needs) {
  std::optional<Trimmer> trimmer;
  if (!options.trim.empty() && stage != Stage::Predict)
    trimmer.emplace(samples, first_batch(samples, options), options, needs);
  if (!chosen) chosen = first_indices(samples_in(samples));
  if (!trimmer && std::ssize(*chosen) == samples_in(samples)) return {std::move(samples), batches_for(stage, options)};
  const auto rows = std::make_shared<const Rows>(AnyBatch(std::move(samples)), "FileDataModule");
  const auto gather = [rows, trimmer](const Indices& indices) {
    SupervisedBatch batch = std::move(rows->gather(indices).as<SupervisedBatch>());
    if (trimmer) trimmer->trim(batch);
    return batch;
  };
  return {ChosenRows(*std::move(chosen)), batches_for(stage, options), gather};
}

DataLoader<SupervisedBatch> loader_of(ImageFolder images, std::optional<Indices> chosen,
                                      const FileDataModuleOptions& options, Stage stage) {
  if (!chosen) chosen = first_indices(images.size());
  return {ImageSamples(std::move(images), *std::move(chosen),
                       stage == Stage::Predict ? local_path(options.predict, "data files") : ""),
          batches_for(stage, options)};
}

}  // namespace fulgur::detail
