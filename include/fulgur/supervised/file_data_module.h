#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include <fulgur/core/data_module.h>
#include <fulgur/data/image_folder.h>
#include <fulgur/data/table.h>
#include <fulgur/supervised/supervised_batch.h>

namespace fulgur {

struct FileDataModuleOptions {
  /// Samples in a batch of one rank.
  std::int64_t batch_size = 32;
  /// Leave out a last training batch that is short.
  bool drop_last = false;
  /// The array or column with the samples' ids, which predictions then carry. Those of images are their paths.
  std::string id{};
  /// How to prepare images. Outside training, none is flipped, and a random crop becomes one of the middle.
  ImageFolderOptions images{};
  /// The arrays that the model takes, or the columns that make up its one input. Empty, all but target and id.
  std::vector<std::string> inputs{};
  /// Threads that make batches ahead of the step.
  std::int64_t num_workers = 0;
  /// The data to predict on, which needs no target.
  std::filesystem::path predict{};
  /// A new order of the training data in each epoch.
  bool shuffle = true;
  /// How to read tables.
  TableOptions table{};
  /// The array or column to learn. A column of text holds classes. That of an image is its subfolder.
  std::string target{};
  /// The test data.
  std::filesystem::path test{};
  /// The training data: an .npz, .safetensors, .csv or .tsv file, or a folder of .npy files or of images.
  std::filesystem::path train{};
  /// The validation data.
  std::filesystem::path val{};
};

/// Batches from arrays, tables or image folders. It is the data of `fulgur fit`.
class FileDataModule : public DataModule<SupervisedBatch> {
 public:
  using Options = FileDataModuleOptions;

  explicit FileDataModule(Options options);

  DataLoader<SupervisedBatch> train_dataloader() override;
  DataLoaders<SupervisedBatch> val_dataloader() override;
  DataLoaders<SupervisedBatch> test_dataloader() override;
  DataLoaders<SupervisedBatch> predict_dataloader() override;

  /// What predictions mean, once data has been read or weights have been loaded.
  struct OutputNames {
    /// In the order of their scores. Empty for amounts, and for classes that are numbered as the scores are.
    std::vector<std::string> classes{};
    /// The array or column with the ids; empty if there is none.
    std::string id{};
    /// The target's arrays or columns; none for images.
    std::vector<std::string> targets{};
  };

  OutputNames output_names() const;

  /// The columns and their order, the classes, and how images were prepared come along with the weights, so that later
  /// data is read as the training data was. Loading throws if an option contradicts them.
  bool describes_weights() const override { return true; }
  State state_dict() const override;
  void load_state_dict(const State& state) override;

 private:
  DataLoader<SupervisedBatch> loader(const std::filesystem::path& path, Stage stage);

  void learn_classes(const std::vector<std::string>& found);

  /// As they were given, and with what a checkpoint has added.
  Options given_;
  Options options_;
  std::vector<std::string> classes_;
  std::vector<std::string> columns_;
  /// The arrays that the model was trained on, if they were listed.
  std::vector<std::string> arrays_;
  bool has_images_ = false;
  /// Whether training starts from another run's weights, and may bring classes that those don't know.
  bool may_gain_classes_ = false;
};

}  // namespace fulgur
