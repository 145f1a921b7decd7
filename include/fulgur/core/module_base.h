#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <fulgur/core/hooks.h>
#include <fulgur/core/participant.h>

namespace fulgur {

namespace detail {
class DataShaped;
class ManualBackward;
}  // namespace detail

/// What `training_step` returns: a tensor with one element, or `{}` to skip the batch's backward pass.
class Loss {
 public:
  Loss() = default;
  Loss(std::nullopt_t) {}
  Loss(at::Tensor tensor) : tensor_(std::move(tensor)) {}

  /// For a loss that is the mean over `weight` samples or tokens. The gradient is then that of the mean over all of
  /// them, however unevenly they are spread over accumulated batches and ranks.
  Loss(at::Tensor tensor, double weight) : tensor_(std::move(tensor)), weight_(weight) {}
  template <std::integral Count>
  Loss(at::Tensor tensor, Count weight) : Loss(std::move(tensor), static_cast<double>(weight)) {}

  /// The same with a weight of one element, such as `mask.sum()`. Training doesn't wait for its device.
  Loss(at::Tensor tensor, at::Tensor weight);

  /// Undefined if there is no loss.
  const at::Tensor& tensor() const { return tensor_; }

  /// Waits for a weight that is on a device.
  std::optional<double> weight() const;

 private:
  friend detail::ModuleAccess;

  at::Tensor tensor_;
  std::optional<double> weight_;
  at::Tensor weight_tensor_;
};

/// Returns `buffer`, which "16-true" and "bf16-true" will then not narrow, as a table of rotary frequencies needs.
at::Tensor keep_precision(at::Tensor buffer);

/// While it lives, the parameters of all other optimizers need no gradient. See `toggle_optimizer`.
class [[nodiscard]] ToggledOptimizer {
 public:
  ToggledOptimizer(const ToggledOptimizer&) = delete;
  ToggledOptimizer& operator=(const ToggledOptimizer&) = delete;
  ~ToggledOptimizer();

 private:
  friend class ModuleBase;

  ToggledOptimizer(const Optimization& optimization, const optim::Optimizer& active);

  std::vector<at::Tensor> frozen_;
};

/// The part of `Module` that doesn't depend on the batch type. Derive from `Module`, not from this.
class ModuleBase : public Hooks, public detail::Participant {
 public:
  /// Called at the start of each `fit`.
  virtual Optimization configure_optimizers();

  /// Return false to call `manual_backward` and step optimizers and schedulers yourself, in `training_step`.
  virtual bool automatic_optimization() const { return true; }

  /// Return false to get batches as they are, also in a precision such as "bf16-true", which otherwise converts them.
  virtual bool converts_batches() const { return true; }

  /// Downloads or writes files, before `setup`. Keep no state here: only one process of a machine need run it.
  virtual void prepare_data() {}

  /// Computes the gradients of `loss`.
  virtual void backward(const at::Tensor& loss, const BackwardOptions& options);

  /// Runs before each automatic optimizer step, and by default clips as the Trainer's options say.
  virtual void configure_gradient_clipping(optim::Optimizer& optimizer);

 protected:
  /// `Context::log`. Outside a call of the Trainer it does nothing, so that a step can be called from a test.
  void log(std::string_view name, const LogValue& value, const LogOptions& options = {});
  void log_dict(const LogValues& values, const LogOptions& options = {});

  /// In a step, shows `value` to callbacks, detached, in `Event::outputs`. Outside a call of the Trainer it does
  /// nothing.
  void set_output(std::string_view name, const at::Tensor& value);

  /// In manual optimization, use this in place of `loss.backward()`, so that the hooks run.
  void manual_backward(const at::Tensor& loss, const BackwardOptions& options = {});

  /// Freezes the parameters of all other optimizers until the result is destroyed, as for the two halves of a GAN.
  ToggledOptimizer toggle_optimizer(const optim::Optimizer& optimizer);

 private:
  friend detail::ModuleAccess;

  virtual detail::DataShaped* data_shaped() { return nullptr; }
  virtual torch::nn::Module& erased_network() = 0;
  virtual void erased_before_transfer(const AnyBatch& batch, const Step& step) = 0;
  virtual void erased_after_transfer(const AnyBatch& batch, const Step& step) = 0;
  virtual Loss erased_train_on(const AnyBatch& batch, const Step& step) = 0;

  /// Returns the prediction, if `stage` makes one.
  virtual AnyBatch erased_evaluate_on(Stage stage, const AnyBatch& batch, const Step& step) = 0;

  detail::Attachment<detail::ManualBackward*> manual_backward_;
  std::int64_t metrics_before_ = detail::metrics_made();
};

namespace detail {

/// Throws the error for a module that doesn't override the step that `stage` calls.
[[noreturn]] void fail_for_missing_step(Stage stage);

}  // namespace detail
}  // namespace fulgur
