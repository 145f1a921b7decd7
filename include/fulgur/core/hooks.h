#pragma once

#include <fulgur/core/context.h>
#include <fulgur/core/event.h>

namespace fulgur {

/// The hooks that modules and callbacks share. Each runs on the callbacks first, in the order they were added, and then
/// on the module. They stand here in the order in which they run.
class Hooks {
 public:
  virtual ~Hooks() = default;

  /// Begins each of `fit`, `validate`, `test` and `predict`.
  virtual void setup(Context&, const Event&) {}

  virtual void on_fit_start(Context&, const Event&) {}
  virtual void on_sanity_check_start(Context&, const Event&) {}
  virtual void on_sanity_check_end(Context&, const Event&) {}
  virtual void on_train_start(Context&, const Event&) {}
  virtual void on_train_epoch_start(Context&, const Event&) {}
  virtual void on_train_batch_start(Context&, const Event&) {}
  /// After `training_step`, in the first batch of each accumulated group.
  virtual void on_before_zero_grad(Context&, const Event&) {}
  virtual void on_before_backward(Context&, const Event&) {}
  virtual void on_after_backward(Context&, const Event&) {}
  /// The gradients are complete and not yet clipped.
  virtual void on_before_optimizer_step(Context&, const Event&) {}
  virtual void on_train_batch_end(Context&, const Event&) {}
  /// After the epoch's validation. The epoch's reduced values can be read.
  virtual void on_train_epoch_end(Context&, const Event&) {}
  virtual void on_train_end(Context&, const Event&) {}
  virtual void on_fit_end(Context&, const Event&) {}

  /// These run in `validate`, and in `fit` for the sanity check and each validation. The module is in eval mode.
  virtual void on_validation_start(Context&, const Event&) {}
  virtual void on_validation_epoch_start(Context&, const Event&) {}
  virtual void on_validation_batch_start(Context&, const Event&) {}
  virtual void on_validation_batch_end(Context&, const Event&) {}
  virtual void on_validation_epoch_end(Context&, const Event&) {}
  virtual void on_validation_end(Context&, const Event&) {}

  virtual void on_test_start(Context&, const Event&) {}
  virtual void on_test_epoch_start(Context&, const Event&) {}
  virtual void on_test_batch_start(Context&, const Event&) {}
  virtual void on_test_batch_end(Context&, const Event&) {}
  virtual void on_test_epoch_end(Context&, const Event&) {}
  virtual void on_test_end(Context&, const Event&) {}

  virtual void on_predict_start(Context&, const Event&) {}
  virtual void on_predict_epoch_start(Context&, const Event&) {}
  virtual void on_predict_batch_start(Context&, const Event&) {}
  virtual void on_predict_batch_end(Context&, const Event&) {}
  virtual void on_predict_epoch_end(Context&, const Event&) {}
  virtual void on_predict_end(Context&, const Event&) {}

  /// Add entries of your own to `*event.checkpoint` before it is written, and take them out before its weights are
  /// loaded.
  virtual void on_save_checkpoint(Context&, const Event&) {}
  virtual void on_load_checkpoint(Context&, const Event&) {}

  /// Ends each call that succeeds.
  virtual void teardown(Context&, const Event&) {}

  /// Ends each call that fails. The exception then goes on to the caller.
  virtual void on_exception(Context&, const Event&) {}
};

}  // namespace fulgur
