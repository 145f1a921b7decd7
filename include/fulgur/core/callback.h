#pragma once

#include <cstdint>
#include <filesystem>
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

  /// A callback that does nothing until an epoch has ended returns true. A `Training` without epochs then refuses it.
  virtual bool counts_epochs() const { return false; }

  /// A callback that changes the weights in `on_train_epoch_end` returns true. Checkpoints are then ranked right after
  /// the validation, while the weights are those that it has scored.
  virtual bool changes_weights_after_epoch() const { return false; }

  /// A callback that lends the module other weights, such as an average, returns true. Its `on_validation_epoch_end`
  /// and `on_load_checkpoint` then run after the module's.
  virtual bool lends_weights() const { return false; }
};

/// A callback that saves checkpoints and looks after them, as `ModelCheckpoint` does. "last" and "best" find its files.
class CheckpointKeeper : public Callback {
 public:
  struct Files {
    /// The best so far; empty if there is none.
    std::filesystem::path best{};
    /// How many levels of folders their names may have.
    std::int64_t depth = 0;
    /// Absolute. Empty, it is `checkpoints/` in the run's folder.
    std::filesystem::path dirpath{};
    /// Whether it has a file for the newest state, which `request_last` brings up to date.
    bool keeps_last = false;
    /// The key that ranks them. Empty, the newest is the best.
    std::string monitor{};
    /// If set, it only saves in an emergency, and under names that start so.
    std::string prefix{};
    /// What they hold.
    SaveOptions saved{};

    /// Where they go in a run whose folder is `log_dir`.
    std::filesystem::path folder_in(const std::filesystem::path& log_dir) const;
  };

  virtual Files files() const = 0;

  /// Collective. Requests that file, and returns its path.
  virtual std::filesystem::path request_last(Context& /*context*/) { return {}; }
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
