// How a `fulgur fit` ends that was given no limit.
#pragma once

#include <cstdint>
#include <optional>

#include <fulgur/callbacks/early_stopping.h>

namespace fulgur::tool {

/// Whether anything in the config says when to stop. `options` are its Trainer's.
bool has_limit(const Value& config, const TrainerOptions& options);

/// Stops when `val_loss` no longer falls. It sets itself up at the first validation: the patience is about the same
/// number of batches for small and large data, and for classes a fall must be a share of the first loss.
///
/// One that isn't active only takes back its earlier request, so that a run which it has stopped goes on to a limit.
class DefaultStopping final : public EarlyStopping {
 public:
  static constexpr std::int64_t most_epochs = 1000;

  explicit DefaultStopping(bool is_active) : EarlyStopping({.monitor = "val_loss"}), is_active_(is_active) {}

  void on_fit_start(Context& context, const Event& event) override;
  void on_train_batch_end(Context& context, const Event& event) override;
  void on_validation_end(Context& context, const Event& event) override;
  /// It checks after each validation.
  void on_train_epoch_end(Context&, const Event&) override {}

  std::string state_key() const override { return "DefaultStopping"; }
  State state_dict() const override;
  void load_state_dict(const State& state) override;

 private:
  void set_up(std::int64_t patience, double min_delta);

  bool is_active_;
  /// Until it is set up: the batches so far.
  std::int64_t batches_ = 0;
  std::optional<double> min_delta_;
};

}  // namespace fulgur::tool
