#pragma once

#include <cstdint>
#include <vector>

#include <fulgur/base/amount.h>
#include <fulgur/core/callback.h>
#include <fulgur/optim/schedulers.h>

namespace fulgur {

struct StochasticWeightAveragingOptions {
  /// Epochs in which the learning rate goes to `swa_lrs`.
  std::int64_t annealing_epochs = 10;
  /// The curve that it follows on the way.
  optim::AnnealStrategy annealing_strategy = optim::AnnealStrategy::Cos;
  /// The first epoch to average, counted from 1, or its share of `max_epochs`. Once begun, averaging goes on.
  Amount swa_epoch_start = 0.8;
  /// The learning rate while averaging. Required.
  optim::PerGroup<double> swa_lrs = 0.0;
};

/// From `swa_epoch_start` on, takes the learning rate to `swa_lrs` in place of the schedule, and averages the weights
/// that each epoch starts with. Validation and checkpoints have the trained weights. The module ends with the average
/// and with batch norms measured anew, and that is saved as `swa.ckpt` unless `enable_checkpointing` is off.
class StochasticWeightAveraging : public Callback {
 public:
  using Options = StochasticWeightAveragingOptions;

  explicit StochasticWeightAveraging(Options options);

  bool counts_epochs() const override { return true; }
  void on_fit_start(Context& context, const Event& event) override;
  void on_train_epoch_start(Context& context, const Event& event) override;
  void on_train_batch_end(Context& context, const Event& event) override;
  void on_train_end(Context& context, const Event& event) override;
  void on_save_checkpoint(Context& context, const Event& event) override;

  State state_dict() const override;
  void load_state_dict(const State& state) override;

 private:
  std::int64_t first_epoch(const Context& context) const;
  void set_learning_rates(Context& context);

  Options options_;
  /// One for each of the module's distinct parameters, from the first update on.
  std::vector<at::Tensor> averages_;
  /// Once the module has the average, the weights from which a run with higher limits goes on.
  State trained_;
  std::int64_t updates_ = 0;
  /// Those of the optimizer's groups when averaging began.
  std::vector<double> first_lrs_;
  /// Whether its state is that of an earlier `fit`, rather than new or loaded.
  bool is_used_ = false;
};

}  // namespace fulgur
