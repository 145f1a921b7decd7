#pragma once

#include <functional>
#include <utility>

#include <fulgur/core/callback.h>

namespace fulgur {

using HookFunction = std::function<void(Context&, const Event&)>;

/// A function for each hook of interest.
struct LambdaCallbackOptions {
  HookFunction on_after_backward{};
  HookFunction on_before_backward{};
  HookFunction on_before_optimizer_step{};
  HookFunction on_before_zero_grad{};
  HookFunction on_exception{};
  HookFunction on_fit_end{};
  HookFunction on_fit_start{};
  HookFunction on_load_checkpoint{};
  HookFunction on_optimizers_configured{};
  HookFunction on_predict_batch_end{};
  HookFunction on_predict_batch_start{};
  HookFunction on_predict_end{};
  HookFunction on_predict_epoch_end{};
  HookFunction on_predict_epoch_start{};
  HookFunction on_predict_start{};
  HookFunction on_sanity_check_end{};
  HookFunction on_sanity_check_start{};
  HookFunction on_save_checkpoint{};
  HookFunction on_test_batch_end{};
  HookFunction on_test_batch_start{};
  HookFunction on_test_end{};
  HookFunction on_test_epoch_end{};
  HookFunction on_test_epoch_start{};
  HookFunction on_test_start{};
  HookFunction on_train_batch_end{};
  HookFunction on_train_batch_start{};
  HookFunction on_train_end{};
  HookFunction on_train_epoch_end{};
  HookFunction on_train_epoch_start{};
  HookFunction on_train_start{};
  HookFunction on_validation_batch_end{};
  HookFunction on_validation_batch_start{};
  HookFunction on_validation_end{};
  HookFunction on_validation_epoch_end{};
  HookFunction on_validation_epoch_start{};
  HookFunction on_validation_start{};
  HookFunction setup{};
  HookFunction teardown{};
};

/// A callback without a class: `trainer.add<LambdaCallback>({.on_train_end = [](Context&, const Event&) { ... }})`.
class LambdaCallback final : public Callback {
 public:
  using Options = LambdaCallbackOptions;

  explicit LambdaCallback(Options options) : hooks_(std::move(options)) {}

  void on_after_backward(Context& c, const Event& e) override { call(hooks_.on_after_backward, c, e); }
  void on_before_backward(Context& c, const Event& e) override { call(hooks_.on_before_backward, c, e); }
  void on_before_optimizer_step(Context& c, const Event& e) override { call(hooks_.on_before_optimizer_step, c, e); }
  void on_before_zero_grad(Context& c, const Event& e) override { call(hooks_.on_before_zero_grad, c, e); }
  void on_exception(Context& c, const Event& e) override { call(hooks_.on_exception, c, e); }
  void on_fit_end(Context& c, const Event& e) override { call(hooks_.on_fit_end, c, e); }
  void on_fit_start(Context& c, const Event& e) override { call(hooks_.on_fit_start, c, e); }
  void on_load_checkpoint(Context& c, const Event& e) override { call(hooks_.on_load_checkpoint, c, e); }
  void on_optimizers_configured(Context& c, const Event& e) override { call(hooks_.on_optimizers_configured, c, e); }
  void on_predict_batch_end(Context& c, const Event& e) override { call(hooks_.on_predict_batch_end, c, e); }
  void on_predict_batch_start(Context& c, const Event& e) override { call(hooks_.on_predict_batch_start, c, e); }
  void on_predict_end(Context& c, const Event& e) override { call(hooks_.on_predict_end, c, e); }
  void on_predict_epoch_end(Context& c, const Event& e) override { call(hooks_.on_predict_epoch_end, c, e); }
  void on_predict_epoch_start(Context& c, const Event& e) override { call(hooks_.on_predict_epoch_start, c, e); }
  void on_predict_start(Context& c, const Event& e) override { call(hooks_.on_predict_start, c, e); }
  void on_sanity_check_end(Context& c, const Event& e) override { call(hooks_.on_sanity_check_end, c, e); }
  void on_sanity_check_start(Context& c, const Event& e) override { call(hooks_.on_sanity_check_start, c, e); }
  void on_save_checkpoint(Context& c, const Event& e) override { call(hooks_.on_save_checkpoint, c, e); }
  void on_test_batch_end(Context& c, const Event& e) override { call(hooks_.on_test_batch_end, c, e); }
  void on_test_batch_start(Context& c, const Event& e) override { call(hooks_.on_test_batch_start, c, e); }
  void on_test_end(Context& c, const Event& e) override { call(hooks_.on_test_end, c, e); }
  void on_test_epoch_end(Context& c, const Event& e) override { call(hooks_.on_test_epoch_end, c, e); }
  void on_test_epoch_start(Context& c, const Event& e) override { call(hooks_.on_test_epoch_start, c, e); }
  void on_test_start(Context& c, const Event& e) override { call(hooks_.on_test_start, c, e); }
  void on_train_batch_end(Context& c, const Event& e) override { call(hooks_.on_train_batch_end, c, e); }
  void on_train_batch_start(Context& c, const Event& e) override { call(hooks_.on_train_batch_start, c, e); }
  void on_train_end(Context& c, const Event& e) override { call(hooks_.on_train_end, c, e); }
  void on_train_epoch_end(Context& c, const Event& e) override { call(hooks_.on_train_epoch_end, c, e); }
  void on_train_epoch_start(Context& c, const Event& e) override { call(hooks_.on_train_epoch_start, c, e); }
  void on_train_start(Context& c, const Event& e) override { call(hooks_.on_train_start, c, e); }
  void on_validation_batch_end(Context& c, const Event& e) override { call(hooks_.on_validation_batch_end, c, e); }
  void on_validation_batch_start(Context& c, const Event& e) override { call(hooks_.on_validation_batch_start, c, e); }
  void on_validation_end(Context& c, const Event& e) override { call(hooks_.on_validation_end, c, e); }
  void on_validation_epoch_end(Context& c, const Event& e) override { call(hooks_.on_validation_epoch_end, c, e); }
  void on_validation_epoch_start(Context& c, const Event& e) override { call(hooks_.on_validation_epoch_start, c, e); }
  void on_validation_start(Context& c, const Event& e) override { call(hooks_.on_validation_start, c, e); }
  void setup(Context& c, const Event& e) override { call(hooks_.setup, c, e); }
  void teardown(Context& c, const Event& e) override { call(hooks_.teardown, c, e); }

 private:
  static void call(const HookFunction& function, Context& context, const Event& event) {
    if (function) function(context, event);
  }

  Options hooks_;
};

}  // namespace fulgur
