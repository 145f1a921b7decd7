#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include <ATen/core/Tensor.h>

#include <fulgur/data/any_batch.h>
#include <fulgur/optim/optimizer.h>

namespace fulgur {

/// Which call of the Trainer is running.
enum class Stage { Fit, Validate, Test, Predict };

/// Where a batch stands in its epoch.
struct Step {
  std::int64_t batch_idx = 0;
  /// Which of several evaluation loaders it came from, or of the training loaders in `CombineMode::Sequential`.
  std::int64_t dataloader_idx = 0;
  /// Whether it is its loader's last in this epoch.
  bool is_last_batch = false;
  /// Its loader's batches in this epoch, after limits; unknown for a stream without a limit.
  std::optional<std::int64_t> num_batches{};
  /// How many of its last samples are repeats, which give all ranks equally many to train on.
  std::int64_t padding = 0;
};

/// What a hook is about. Fields that don't apply to the hook are empty.
struct Event {
  /// From `on_*_batch_start` to `on_*_batch_end`. `batch.as<MyBatch>()` gives it its type back.
  AnyBatch batch{};
  /// In `on_save_checkpoint` and `on_load_checkpoint`, which may change it.
  State* checkpoint = nullptr;
  /// Wherever `batch` is set: the seconds that the loop waited for its loader.
  double data_wait_time = 0;
  /// In `on_exception`.
  std::exception_ptr exception{};
  /// In `on_before_backward` and `on_after_backward`, and detached in `on_train_batch_end`. Unless it has a weight, it
  /// has been divided by `accumulate_grad_batches`.
  at::Tensor loss{};
  /// In `on_before_zero_grad` and `on_before_optimizer_step`.
  optim::Optimizer* optimizer = nullptr;
  /// In `on_train_batch_end`, `on_validation_batch_end` and `on_test_batch_end`: what the step gave to `set_output`.
  std::map<std::string, at::Tensor, std::less<>> outputs{};
  /// In `on_predict_batch_end`.
  AnyBatch prediction{};
  /// Wherever `batch` is set.
  Step step{};
  /// In `on_train_batch_end`: whether a validation is due after this batch.
  bool validation_follows = false;
  /// In `on_validation_end`: whether a callback may change the weights before the epoch is over.
  bool weights_change_after_epoch = false;
};

}  // namespace fulgur
