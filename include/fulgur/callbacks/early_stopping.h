#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <fulgur/base/choices.h>
#include <fulgur/core/callback.h>

namespace fulgur {

struct EarlyStoppingOptions {
  /// Stop when the value is NaN or infinite.
  bool check_finite = true;
  /// Check at the end of each training epoch rather than after each validation. Unset, it is true if validation happens
  /// once an epoch.
  std::optional<bool> check_on_train_epoch_end{};
  /// Stop when the value is worse than this.
  std::optional<double> divergence_threshold{};
  /// A smaller change is no improvement.
  double min_delta = 0;
  /// Which direction is better. Unset, it is that of a logged `Metric`, and min for a plain number.
  std::optional<Mode> mode{};
  /// The logged key to watch. Required.
  std::string monitor{};
  /// Checks without improvement after which to stop.
  std::int64_t patience = 3;
  /// Stop when the value is better than this.
  std::optional<double> stopping_threshold{};
  /// Whether it is an error, rather than a skipped check, when `monitor` hasn't been logged.
  bool strict = true;
  /// Print each improvement, and the reason for stopping.
  bool verbose = false;
};

/// Stops training when a logged value no longer improves. If the value recovers while `min_epochs` or `min_steps` holds
/// the stop back, training goes on.
class EarlyStopping : public Callback {
 public:
  using Options = EarlyStoppingOptions;

  explicit EarlyStopping(Options options);

  /// Infinite until a value has been seen.
  double best_score() const { return best_score_; }
  /// Checks since the last improvement.
  std::int64_t wait_count() const { return wait_count_; }
  /// When and why it last asked to stop, if it did.
  std::optional<std::int64_t> stopped_epoch() const { return stopped_epoch_; }
  const std::string& stopping_reason() const { return stopping_reason_; }

  bool monitors_metrics() const override { return true; }
  void on_fit_start(Context& context, const Event& event) override;
  void on_train_batch_end(Context& context, const Event& event) override;
  void on_validation_end(Context& context, const Event& event) override;
  void on_train_epoch_end(Context& context, const Event& event) override;
  void on_train_end(Context& context, const Event& event) override;

  std::string state_key() const override;
  State state_dict() const override;
  void load_state_dict(const State& state) override;

 private:
  /// Checkpoints store these by number, as Lightning does.
  enum class Cause { None, Goal, Divergence, Patience, NotFinite };

  void withdraw(Context& context);
  bool checks_at_epoch_end(const Context& context) const;
  void check(Context& context);
  void stop(Context& context, Cause cause, std::string reason);
  void recover(Context& context);

  Options options_;
  /// The option, or else the monitored value's own direction.
  Mode mode_ = options_.mode.value_or(Mode::Min);
  double best_score_;
  std::int64_t wait_count_ = 0;
  /// Without epochs: the global step of the latest check.
  std::int64_t checked_at_ = -1;
  std::optional<std::int64_t> stopped_epoch_;
  std::string stopping_reason_;
  Cause cause_ = Cause::None;
  /// Whether its state is that of an earlier `fit`, rather than new or loaded.
  bool is_used_ = false;
};

}  // namespace fulgur
