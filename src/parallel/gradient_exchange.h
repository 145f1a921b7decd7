#pragma once

#include <optional>

#include "distributed/gradient_averager.h"
#include "distributed/sync_batch_norm.h"
#include "parallel/parallelism.h"

namespace fulgur::detail {

/// Averages the gradients of replicated ranks during the last backward pass before a step. The losses' weight and the
/// summary of the ranks' requests are sent along with them.
class GradientExchange final : public GradientReducer {
 public:
  /// Collective.
  /// If it `sends_early`, a bucket leaves as soon as it is full, and so the backward pass may have no other collective.
  GradientExchange(const Group& group, const GradientSource& source, const TrainerOptions& options,
                   Consensus& consensus, bool sends_early);

  void add_parameters(const NamedTensors& added) override;
  void expect_step() override { is_due_ = true; }
  void backward(c10::function_ref<void()> pass, bool is_last) override;
  void finish() override;
  at::Tensor common_loss(const at::Tensor& loss) override { return group_.all_reduce(loss, Reduce::Mean); }
  void agree() override;

 private:
  void check_all_used() const;
  void average();
  DeviceScalar sum_on_device(const DeviceScalar& own) const;

  Group group_;
  GradientAverager averager_;
  std::optional<SyncBatchNorm> sync_batch_norm_;
  Consensus& consensus_;
  DeviceScalar& weight_;
  bool is_manual_;
  bool allows_unused_;
  bool sends_early_;
  bool is_due_ = false;
};

}  // namespace fulgur::detail
