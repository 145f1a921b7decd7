#pragma once

#include <cstdint>
#include <map>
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

  /// A callback that acts on logged values returns true. Its `on_train_batch_end` and `on_train_epoch_end` then
  /// run after the module's, and see what the module logs and steps there.
  virtual bool monitors_metrics() const { return false; }
};

namespace detail {

/// A callback that knows beforehand what it will set `accumulate_grad_batches` to.
class AccumulationPlan {
 public:
  /// From which epoch on to accumulate how many batches. It has an entry for epoch 0.
  virtual const std::map<std::int64_t, std::int64_t>& plan() const = 0;

 protected:
  ~AccumulationPlan() = default;
};

}  // namespace detail
}  // namespace fulgur
