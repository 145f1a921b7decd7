#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <fulgur/core/module.h>
#include <fulgur/models/loaded_model.h>
#include <fulgur/supervised/supervised_batch.h>

namespace fulgur {

namespace detail {
class Network;
}

struct SupervisedModuleOptions {
  /// What comes between the layers of mlp: gelu, relu, silu or tanh.
  std::string activation = "silu";
  /// The output's dimension that has the classes: 1, or -1 for the last. Unset, the one that fits the target.
  std::optional<std::int64_t> class_dim{};
  /// How much each class counts in the loss: a list, a dict by class, or "balanced" for weights that even out the
  /// training data.
  Value class_weights{};
  /// The same model, exported after eval(). Only a model whose own code asks for self.training needs it.
  std::filesystem::path eval_path{};
  /// The class that cross_entropy, nll_loss and the metrics leave out, such as that of padding.
  std::int64_t ignore_index = -100;
  /// The share of each target that cross_entropy spreads over all classes.
  double label_smoothing = 0;
  /// A loss of torch.nn.functional, such as cross_entropy or mse_loss, or "model" if the model returns its own. That of
  /// mlp is cross_entropy for classes, and otherwise mse_loss.
  std::string loss = "model";
  /// What to log in validation and test: accuracy, precision, recall, f1, auroc, per_class, confusion_matrix,
  /// perplexity, mse, mae or r2.
  std::vector<std::string> metrics{};
  /// In place of a model's file: the hidden widths of a plain network, which takes its other sizes from the data.
  std::optional<std::vector<std::int64_t>> mlp{};
  /// Scale inputs and targets by the mean and deviation of the training data, and in a table fill gaps and encode text.
  /// Unset, it is on for mlp.
  std::optional<bool> normalize{};
  /// How many classes mlp tells apart. Unset, the training data shows it.
  std::optional<std::int64_t> num_classes{};
  /// The model: a file of torch.export.save or torch.jit.save.
  std::filesystem::path path{};
  /// Put every layer into training mode, whatever mode the file gives it.
  bool train_all_layers = false;
};

struct SupervisedPrediction {
  /// All of the model's.
  std::vector<at::Tensor> outputs{};
  std::vector<std::string> ids{};
  /// One for each of `outputs`: its key or position in Python.
  std::vector<std::string> output_names{};
};

template <>
struct BatchTraits<SupervisedPrediction> {
  static auto members(SupervisedPrediction& prediction) { return std::tie(prediction.outputs, prediction.ids); }
};

/// Trains a model from Python, or a plain network, with a loss and metrics that are chosen by name. It is the model of
/// `fulgur fit`, and of the C interface.
///
/// It logs `train_loss`, `val_loss` and `test_loss`, and likewise metrics and the model's other single numbers, as in
/// `val_accuracy`. Each loss counts by its elements, so no value depends on how the samples are divided. A sum over
/// several targets counts by its samples, and the metrics are for the first target. Its `state_dict` has the keys of
/// the Python model, without a prefix. If you override one of the hooks below, call this class's too.
class SupervisedModule : public Module<SupervisedBatch, SupervisedPrediction> {
 public:
  using Options = SupervisedModuleOptions;

  explicit SupervisedModule(const Options& options);
  ~SupervisedModule() override;

  /// Without the normalization.
  LoadedModel& model() const;

  /// Targets keep their precision. The model converts its inputs itself.
  bool converts_batches() const override { return false; }

  /// Reads the batch, while that costs no wait for a device.
  void on_before_batch_transfer(SupervisedBatch& batch, const Step& step) override;

  Loss training_step(const SupervisedBatch& batch, const Step& step) override;
  void validation_step(const SupervisedBatch& batch, const Step& step) override;
  void test_step(const SupervisedBatch& batch, const Step& step) override;
  SupervisedPrediction predict_step(const SupervisedBatch& batch, const Step& step) override;

  /// Until `log_every_n_steps` picks a step, logs the last of each epoch, so that a short run has a `train_loss` too.
  void on_train_epoch_end(Context& context, const Event& event) override;

  /// These see to the metrics per_class and confusion_matrix.
  void on_validation_epoch_start(Context& context, const Event& event) override;
  void on_validation_epoch_end(Context& context, const Event& event) override;
  void on_test_epoch_start(Context& context, const Event& event) override;
  void on_test_epoch_end(Context& context, const Event& event) override;

  /// Balanced class weights come along with a checkpoint.
  void on_save_checkpoint(Context& context, const Event& event) override;
  void on_load_checkpoint(Context& context, const Event& event) override;

  /// AdamW with PyTorch's defaults.
  Optimization configure_optimizers() override;

  void train(bool on = true) override;

 private:
  friend detail::Network;
  struct Parts;

  detail::DataShaped* data_shaped() override;
  void evaluate(const SupervisedBatch& batch, const Step& step, const std::string& prefix);

  std::unique_ptr<Parts> parts_;
};

}  // namespace fulgur
