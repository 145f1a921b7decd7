#pragma once

#include <memory>
#include <optional>
#include <set>

#include "base/scope.h"
#include "diagnostics/audit.h"
#include "diagnostics/stray_leaves.h"
#include "loops/buffer_backup.h"
#include "loops/call_parts.h"
#include "loops/captured_step.h"
#include "optim/access.h"
#include "optim/gradient_mask.h"
#include "optim/scaler.h"

namespace fulgur::detail {

/// The count is kept among the latest values, which callbacks read and checkpoints hold.
inline constexpr const char* skipped_steps_key = "skipped_steps";

/// Turns the batch in scope into updates: the training step, the backward pass, optimizers and schedulers.
class Updater final : private BatchWork, private ManualBackward, private StepObserver, private NonCopyable {
 public:
  /// Asks the module for its optimizers, and throws if they don't fit the options.
  /// It calls `count_step` after each step of an optimizer.
  Updater(CallParts& parts, std::function<void()> count_step);
  ~Updater();

  /// Collective. From now on, the gradients go through the reducer of the run's parallelism.
  void attach();
  GradientReducer& reducer() { return *reducer_; }

  void start_audit() { audit_.emplace(parts_.context, cursor_, parameters_); }

  /// Returns the loss, detached, if there is one. The cursor already counts the batch.
  at::Tensor update(BatchScope& batch);
  CapturedStep& captured_step() { return step_; }

  /// For an epoch that ends within a group of accumulated batches without having said so.
  void step_on_accumulated();
  /// The next batch adds to the gradients that there are, even if it is the first of a group.
  void keep_gradients() { keeps_gradients_ = true; }
  /// The group under way may have begun under another factor or number of ranks. Its batches are to count alike all the
  /// same.
  void resize_group(const FitState& saved);
  void scale_gradients(double factor);
  bool holds_gradients() const { return keeps_gradients_ || cursor_.accumulating() || !automatic_; }
  /// The module's, and any others that an optimizer has.
  const NamedTensors& parameters() const { return parameters_; }
  /// Collective if an optimizer has gained parameters, which this takes up.
  void follow_optimizers();
  /// Steps those schedulers of `interval` that are due, and that need a metric or don't.
  void step_schedulers(Interval interval, bool with_metric);
  /// Those that watch one of `keys`.
  void step_schedulers_that_monitor(const std::set<std::string>& keys);
  /// For epochs of so many batches.
  void warn_of_idle_schedulers(std::optional<std::int64_t> batches) const;

  /// Both do nothing without `skip_nonfinite_steps`.
  DeviceScalars with_skipped_steps(DeviceScalars row) const;
  void warn_of_skipped_steps() const;

  /// What this rank has to remember within a group of accumulated batches, and until the schedulers have stepped.
  struct Accumulation {
    /// The sum of the losses' weights. Once gradients have been averaged, it has been too.
    DeviceScalar weight = 0;
    std::optional<bool> losses_have_weights{};
    /// 1 or 0.
    DeviceScalar overflowed = 0;
    /// Set if this group has another size than the cursor says.
    std::optional<std::int64_t> size{};
    /// What each weight is divided by, so that gradients stay within the range of 16 bits. All ranks have the same.
    std::optional<DeviceScalar> unit{};

    State state_dict() const;
    static Accumulation from_state(const State& state);
  };

  Accumulation& accumulation() { return accumulation_; }
  std::optional<GradientScaler>& scaler() { return scaler_; }

 private:
  at::Tensor compute_gradients();
  void zero_grad() override;
  Loss forward(std::int64_t index) override;
  at::Tensor backward(const Loss& loss, DeviceScalar& weight) override;
  at::Tensor backward_weighted(const at::Tensor& loss, const DeviceScalar& weight);
  bool has_narrow_gradients() const;
  void backward_share(const at::Tensor& share, const DeviceScalar& weight);
  void manual_backward(const at::Tensor& loss, const BackwardOptions& options) override;
  /// Where all of these end.
  void run_backward(const at::Tensor& loss, const DeviceScalar& factor, const BackwardOptions& options);
  void gradients_ready(optim::Optimizer& optimizer) override;
  void stepped() override;
  void step_with_metric(const Schedule& schedule);
  at::Tensor common_loss(const at::Tensor& loss) override { return reducer_->common_loss(loss); }

  CallParts& parts_;
  const TrainerOptions& options_ = parts_.trainer.options;
  const Cursor& cursor_ = *parts_.trainer.cursor;
  const Optimization& optimization_ = parts_.trainer.optimization;
  UserCode& user_ = parts_.user;
  std::function<void()> count_step_;
  bool automatic_;
  /// The one that automatic optimization steps.
  std::shared_ptr<optim::Optimizer> optimizer_;
  NamedTensors parameters_;
  /// Of all optimizers, when `parameters_` was last brought up to date.
  std::size_t group_count_ = 0;
  Accumulation accumulation_;
  std::optional<GradientMask> mask_;
  std::optional<GradientScaler> scaler_;
  std::unique_ptr<GradientReducer> reducer_ = std::make_unique<GradientReducer>();
  std::optional<Audit> audit_;
  CapturedStep step_{parts_.context, cursor_, user_, parts_.batches};
  StrayLeaves stray_leaves_;
  /// As they were before the present group of batches, with `skip_nonfinite_steps`.
  BufferBackup buffers_;
  ScopedValue<ManualBackward*> attachment_;
  BatchScope* batch_ = nullptr;
  bool keeps_gradients_ = false;
  bool warned_of_monitor_ = false;
};

}  // namespace fulgur::detail
