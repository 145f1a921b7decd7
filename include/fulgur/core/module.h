#pragma once

#include <torch/nn/module.h>

#include <fulgur/core/module_base.h>

namespace fulgur {

/// A model and how to train it: a `torch::nn::Module` with steps, optimizers and hooks.
///
/// `Batch` is what its loaders give, and `Prediction` what `predict_step` returns. Each is a tensor or any struct,
/// tuple or container of tensors. Override the steps that you use.
template <class Batch, class Prediction = at::Tensor>
class Module : public torch::nn::Module, public ModuleBase {
 public:
  using BatchType = Batch;
  using PredictionType = Prediction;

  virtual Loss training_step(const Batch&, const Step&) { detail::fail_for_missing_step(Stage::Fit); }

  /// These three run in eval mode and without gradients.
  virtual void validation_step(const Batch&, const Step&) { detail::fail_for_missing_step(Stage::Validate); }
  virtual void test_step(const Batch&, const Step&) { detail::fail_for_missing_step(Stage::Test); }
  virtual Prediction predict_step(const Batch&, const Step&) { detail::fail_for_missing_step(Stage::Predict); }

  /// These may change each batch of any loop, before and after it moves to the module's device. `is_training()` tells
  /// training batches from the others.
  virtual void on_before_batch_transfer(Batch&, const Step&) {}
  virtual void on_after_batch_transfer(Batch&, const Step&) {}

 private:
  torch::nn::Module& erased_network() final { return *this; }

  void erased_before_transfer(const AnyBatch& batch, const Step& step) final {
    on_before_batch_transfer(batch.as<Batch>(), step);
  }

  void erased_after_transfer(const AnyBatch& batch, const Step& step) final {
    on_after_batch_transfer(batch.as<Batch>(), step);
  }

  Loss erased_train_on(const AnyBatch& batch, const Step& step) final { return training_step(batch.as<Batch>(), step); }

  AnyBatch erased_evaluate_on(Stage stage, const AnyBatch& batch, const Step& step) final {
    if (stage == Stage::Predict) return AnyBatch(predict_step(batch.as<Batch>(), step));
    if (stage == Stage::Test) {
      test_step(batch.as<Batch>(), step);
    } else {
      validation_step(batch.as<Batch>(), step);
    }
    return {};
  }
};

}  // namespace fulgur
