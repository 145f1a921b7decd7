#pragma once

#include <memory>
#include <string>
#include <vector>

#include <fulgur/core/data_module.h>
#include <fulgur/supervised/file_data_options.h>
#include <fulgur/supervised/supervised_batch.h>

namespace fulgur {

/// Batches from arrays, tables or image folders. It is the data of `fulgur fit`.
///
/// It reads a table as its `SupervisedModule` needs it: text and gaps are taken if that normalizes, and the loss says
/// whether whole numbers are classes. Any other module gets plain numbers.
class FileDataModule : public DataModule<SupervisedBatch> {
 public:
  using Options = FileDataModuleOptions;

  explicit FileDataModule(Options options);
  FileDataModule(const FileDataModule& other);
  FileDataModule& operator=(const FileDataModule& other);
  ~FileDataModule() override;

  /// Takes the columns and classes that an exported model brings along.
  void setup(Stage stage) override;

  /// With what the weights have added.
  const Options& options() const;

  DataLoader<SupervisedBatch> train_dataloader() override;
  DataLoaders<SupervisedBatch> val_dataloader() override;
  DataLoaders<SupervisedBatch> test_dataloader() override;
  DataLoaders<SupervisedBatch> predict_dataloader() override;

  /// What predictions mean, once data has been read or weights have been loaded.
  struct OutputNames {
    /// In the order of their scores. Empty for amounts, and for classes that are numbered as the scores are.
    std::vector<std::string> classes{};
    /// Whether the target of the training data was integers. For a model with its own loss and no `classes`, only that
    /// tells of classes.
    bool has_integer_target = false;
    /// The array or column with the ids; empty if there is none.
    std::string id{};
    /// The target's arrays or columns; none for images.
    std::vector<std::string> targets{};
  };

  OutputNames output_names() const;

  /// The columns and their categories, the classes, how images were prepared and which samples were held out come along
  /// with the weights, so that later data is read as the training data was. Loading throws if an option contradicts
  /// them.
  bool describes_weights() const override { return true; }
  State state_dict() const override;
  void load_state_dict(const State& state) override;

 private:
  struct Parts;

  /// Null outside a call of the Trainer.
  Context* run() const;

  std::unique_ptr<Parts> parts_;
};

}  // namespace fulgur
