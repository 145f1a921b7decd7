#pragma once

#include <optional>

#include <fulgur/base/choices.h>
#include <fulgur/core/callback.h>

namespace fulgur {

struct LearningRateMonitorOptions {
  /// Also log `<key>-momentum`.
  bool log_momentum = false;
  /// Also log `<key>-weight_decay`.
  bool log_weight_decay = false;
  /// Unset, each learning rate is logged at its scheduler's interval.
  std::optional<Interval> logging_interval{};
};

/// Logs learning rates as `lr-Adam`, then `lr-Adam-1` for a second optimizer of the class, and with several parameter
/// groups `lr-Adam/pg1` or `lr-Adam/<group name>`. A schedule's `name` replaces `lr-Adam`.
class LearningRateMonitor : public Callback {
 public:
  using Options = LearningRateMonitorOptions;

  explicit LearningRateMonitor(Options options = {}) : options_(options) {}

  bool counts_epochs() const override { return options_.logging_interval == Interval::Epoch; }
  void on_fit_start(Context& context, const Event& event) override;
  void on_train_epoch_start(Context& context, const Event& event) override;
  void on_train_batch_start(Context& context, const Event& event) override;

 private:
  void log_rates(Context& context, Interval now) const;
  void describe(const optim::Optimizer& optimizer, const std::string& stem, Scalars& row) const;

  Options options_;
};

}  // namespace fulgur
