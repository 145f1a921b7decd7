#pragma once

#include <memory>
#include <optional>

#include "distributed/sync_batch_norm.h"
#include "loops/audit.h"
#include "loops/gradient_exchange.h"
#include "loops/run.h"
#include "loops/virtual_gradients.h"
#include "optim/access.h"
#include "optim/gradient_mask.h"
#include "optim/scaler.h"

namespace fulgur::detail {

/// Turns the batch in scope into updates: the training step, the backward pass, optimizers and schedulers.
class Learner final : private StepObserver {
 public:
  /// Asks the module for its optimizers, and throws if they don't fit the options.
  explicit Learner(Run& run);
  Learner(const Learner&) = delete;
  Learner& operator=(const Learner&) = delete;
  ~Learner();

  /// Collective. Gives all ranks the weights of rank 0, and from then on the average of their gradients.
  void join_ranks();
  void start_audit() { audit_.emplace(run_, parameters_); }

  /// Returns the loss, detached, if there is one. The cursor already counts the batch.
  at::Tensor learn();

  /// Steps those schedulers of `interval` that are due, and that need a metric or don't.
  void step_schedulers(Interval interval, bool with_metric);

  /// What this rank has to remember within a group of accumulated batches, and until the schedulers have stepped.
  struct Accumulation {
    /// The sum of the losses' weights. Once gradients have been averaged, it has been too.
    DeviceScalar weight = 0;
    std::optional<bool> losses_have_weights{};
    /// 1 or 0.
    DeviceScalar overflowed = 0;

    State state_dict() const;
    void load_state_dict(const State& state);
  };

  Accumulation& accumulation() { return accumulation_; }
  std::optional<GradientScaler>& scaler() { return scaler_; }

 private:
  Loss training_step();
  at::Tensor compute_gradients();
  at::Tensor compute_in_turns();
  void start_group();
  at::Tensor learn_from(const Loss& loss, DeviceScalar& weight);
  at::Tensor learn_from_device_weight(const at::Tensor& loss, const DeviceScalar& weight);
  void learn_from_share(const at::Tensor& share, const DeviceScalar& weight);
  void manual_backward(const at::Tensor& loss, const BackwardOptions& options);
  void backward(const at::Tensor& loss, const DeviceScalar& factor, const BackwardOptions& options);
  void gradients_ready(optim::Optimizer& optimizer) override;
  void stepped() override;

  Run& run_;
  bool automatic_;
  /// The one that automatic optimization steps.
  std::shared_ptr<optim::Optimizer> optimizer_;
  /// The module's, and any others that an optimizer has.
  NamedTensors parameters_;
  Accumulation accumulation_;
  std::optional<GradientMask> mask_;
  std::optional<GradientScaler> scaler_;
  /// One of these two is set if there are ranks to average over.
  std::optional<GradientExchange> exchange_;
  std::optional<VirtualGradients> virtual_gradients_;
  std::optional<SyncBatchNorm> sync_batch_norm_;
  std::optional<Audit> audit_;
  ScopedValue<Run::Backward> manual_backward_;
  bool warned_of_monitor_ = false;
};

}  // namespace fulgur::detail
