#pragma once

#include <string>

#include <fulgur/core/hooks.h>
#include <fulgur/state/state.h>

namespace fulgur {

/// Code that runs beside any module. Override the hooks that you need, and pass it to `Trainer::add`.
/// If it has state that a resumed run needs, override `state_dict` and `load_state_dict` too.
class Callback : public Hooks, public Stateful {
 public:
  /// The name of its state in a checkpoint; by default that of its class.
  virtual std::string state_key() const;

  /// Runs in each `fit` once the optimizers exist. When resuming, this callback has its state by then and the
  /// optimizers don't have theirs, so it can add the parameter groups that it had added before. The logs are not
  /// restored yet either, so leave them and `log_dir()` alone until `on_fit_start`.
  virtual void on_optimizers_configured(Context&, const Event&) {}

  /// A callback that acts on logged values returns true. Its `on_train_epoch_end` then runs after the module's, and
  /// sees what the module logs there.
  virtual bool monitors_metrics() const { return false; }
};

}  // namespace fulgur
