#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include <fulgur/base/value.h>
#include <fulgur/core/event.h>
#include <fulgur/core/options.h>
#include <fulgur/loggers/logger.h>
#include <fulgur/metrics/log_options.h>
#include <fulgur/optim/optimization.h>

namespace torch::nn {
class Module;
}

namespace fulgur {

namespace detail {
class CallContext;
}

struct SaveOptions {
  /// Leave out the parameters that are frozen and were never trained. Whoever loads the file must have them already.
  bool trained_only = false;
  /// Leave out what only resuming needs.
  bool weights_only = false;
};

/// A checkpoint that a callback looks after, as `ModelCheckpoint` does.
struct CheckpointRequest {
  /// Called on the Trainer's thread: on rank 0 once the file is safe, and never if the save fails. The other ranks
  /// write nothing, and call it at the safe point without waiting. So use the file on rank 0 only, and make no
  /// collective call.
  std::function<void()> on_saved{};
  std::filesystem::path path{};
  /// Files to delete once this one is safe. The file that `ckpt_path` named is never deleted.
  std::vector<std::filesystem::path> replaces{};
  /// Leave out the parameters that are frozen and were never trained. Whoever loads the file must have them already.
  bool trained_only = false;
  /// Leave out what only resuming needs.
  bool weights_only = false;
};

struct BackwardOptions {
  /// Record the backward pass, so that the gradients can be differentiated in turn.
  bool create_graph = false;
  /// Keep the graph for another backward pass. Unset, it follows `create_graph`.
  std::optional<bool> retain_graph{};
  /// Average the gradients over the ranks. Turned off while accumulating, it waits until an optimizer steps.
  bool sync_gradients = true;
};

/// What modules and callbacks can know and ask of the run. It lives for one call of the Trainer, on its thread.
class Context {
 public:
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  // Progress

  virtual Stage stage() const = 0;
  virtual bool sanity_checking() const = 0;

  /// The options in effect, with `fast_dev_run` and `overfit_batches` worked into the limits.
  virtual const TrainerOptions& options() const = 0;

  /// Whether `fit` has data to validate on. Without `use_distributed_sampler`, this and `estimated_stepping_batches`
  /// are collective until `on_train_start`.
  virtual bool has_validation() = 0;

  /// False for a `Training` without `limit_train_batches`, whose one epoch lasts until its end.
  virtual bool has_epochs() const = 0;

  /// Finished training epochs.
  virtual std::int64_t current_epoch() const = 0;

  /// Steps that optimizers have taken.
  virtual std::int64_t global_step() const = 0;

  /// Optimizer steps in the whole of `fit`, for schedulers; unknown if neither epochs nor steps are limited, or the
  /// data is a stream and steps are not.
  virtual std::optional<std::int64_t> estimated_stepping_batches() = 0;

  /// Seconds on a clock that reads the same on all ranks, so that they can decide by it. Only differences mean
  /// anything. With several ranks it moves when they meet: at optimizer steps, and before and after each epoch and
  /// evaluation.
  virtual double shared_time() const = 0;

  // Ranks

  /// All processes of the job.
  virtual const Group& group() const = 0;
  std::int64_t global_rank() const { return group().rank(); }
  std::int64_t world_size() const { return group().size(); }
  bool is_global_zero() const { return global_rank() == 0; }

  /// The rank among those of this node.
  virtual std::int64_t local_rank() const = 0;

  /// With `virtual_ranks`, the one whose step is running, or else this process's first. Otherwise `global_rank()`.
  virtual std::int64_t virtual_rank() const = 0;

  /// How many ranks `virtual_rank()` counts: `virtual_ranks`, or without that and in `predict`, `world_size()`.
  virtual std::int64_t virtual_world_size() const = 0;

  // Devices

  /// Where this rank's model and batches are.
  virtual at::Device device() const = 0;
  virtual Accelerator& accelerator() const = 0;

  /// The accelerator's devices that this node's ranks use, by local rank.
  virtual const std::vector<std::int64_t>& device_indices() const = 0;

  // Model and optimization

  virtual torch::nn::Module& module() = 0;

  /// Collective. False if a weight or buffer that was finite when `fit` began has NaN or infinity. A checkpoint of such
  /// a state replaces no sound one.
  virtual bool weights_are_sound() = 0;

  /// What `configure_optimizers` returned; empty outside `fit`.
  virtual const Optimization& optimization() const = 0;
  optim::Optimizer& optimizer(std::size_t index = 0) const;
  optim::Scheduler& scheduler(std::size_t index = 0) const;

  /// For the rest of this `fit` the Trainer steps no scheduler, so that you can set the learning rates yourself.
  virtual void stop_schedulers() = 0;

  virtual std::int64_t accumulate_grad_batches() const = 0;

  /// Holds from the next batch on. Change it between epochs, or the group under way is cut short or stretched.
  virtual void set_accumulate_grad_batches(std::int64_t batches) = 0;

  /// Collective. Runs `training_step` on an epoch of batches, without gradients, hooks or logging, as is needed to
  /// gather batch norm's statistics anew. Call it in a hook at the start or end of training or of a training epoch.
  /// Returns the ranks over which to average what they have gathered.
  virtual Group replay_training_data() = 0;
  /// Throws if that would fail or might never end, so that a callback can refuse a run in `on_fit_start`.
  virtual void check_replay() = 0;

  // Logging

  /// Records a value for loggers, callbacks and the progress bar. What that means depends on the running hook.
  virtual void log(std::string_view name, const LogValue& value, const LogOptions& options = {}) = 0;
  void log_dict(const LogValues& values, const LogOptions& options = {});

  /// Sends a row to the loggers now, from any hook and without reduction. Callbacks see its values too.
  virtual void log_metrics(const Scalars& metrics) = 0;

  /// For the loggers that have a place for them, at `global_step()`. An image is `[H, W]` or `[C, H, W]` with up to
  /// four channels, in bytes or from 0 to 1.
  void log_text(std::string_view name, std::string_view text) const;
  void log_histogram(std::string_view name, const at::Tensor& values) const;
  void log_image(std::string_view name, const at::Tensor& image) const;

  /// The loggers' step: training's count of accumulated groups, or in an evaluation batch its loader's count of
  /// batches.
  virtual std::int64_t logger_step() const = 0;

  /// Whether `log_every_n_steps` picks that step.
  virtual bool should_log() const = 0;

  /// The latest value of a key, if it has one. Only that one value is read back from its device. None of the three
  /// talks to other ranks, so a step value with `sync_dist` may still be this rank's own.
  virtual std::optional<double> metric(std::string_view name) = 0;
  virtual Scalars callback_metrics() = 0;
  virtual Scalars progress_bar_metrics() = 0;

  /// `progress_bar_metrics` without waiting for a GPU. There, it gives the values of the latest earlier call that have
  /// arrived.
  virtual Scalars peek_progress_bar_metrics() = 0;

  /// Collective: a value for all ranks to decide by. It is reduced if it was logged with `sync_dist`, and otherwise
  /// that of the first rank that has one.
  virtual std::optional<double> shared_metric(std::string_view name) = 0;
  /// Collective. Whether the key has a value that describes the present weights. One from a validation or an epoch's
  /// end doesn't once another batch has been trained on, or a hook has changed what was validated.
  virtual bool metric_is_current(std::string_view name) = 0;
  /// Collective. `Max` for the key of a `Metric` that is better when it is higher, once that has a value.
  virtual Mode better_direction(std::string_view name) = 0;

  /// Empty except on rank 0.
  virtual const std::vector<std::shared_ptr<Logger>>& loggers() const = 0;

  /// The first logger's folder, or else `default_root_dir`.
  virtual std::filesystem::path log_dir() = 0;

  // Checkpoints and stopping. One rank may ask for all. What it asks for in a training batch after the gradients have
  // been averaged takes effect after the next optimizer step.

  /// Saves a checkpoint at the next safe point: when this batch, validation or epoch hook is over.
  virtual void request_checkpoint(const std::filesystem::path& path, const SaveOptions& options = {}) = 0;

  /// Collective: the same, for a request that all ranks make alike. It needs no agreement, and so is never put off.
  virtual void request_collective_checkpoint(CheckpointRequest request) = 0;

  /// Collective. At the next safe point, rank 0's `take` receives a copy of what a checkpoint would hold, on the CPU.
  virtual void request_snapshot(std::function<void(State)> take) = 0;

  /// Whether there is a file at `path`, or one has been requested. It waits for a save in the background. Only rank 0
  /// writes, so ask there.
  virtual bool checkpoint_exists(const std::filesystem::path& path) = 0;

  /// The file that this call started from; empty if none.
  virtual const std::filesystem::path& ckpt_path() const = 0;
  /// Whether this `fit` branches off another run, as from an older file or from weights, rather than continues it. The
  /// files that restored state names are then another run's, and are not deleted when a request replaces them.
  virtual bool is_branch() const = 0;

  /// Ends `fit` after the current batch, a last validation and the epoch-end hooks, once `min_epochs` and `min_steps`
  /// are reached.
  virtual void request_stop(std::string_view reason = {}) = 0;

  /// Takes back the request that was made with the same reason.
  virtual void withdraw_stop(std::string_view reason = {}) = 0;
  virtual bool stop_requested() const = 0;

 private:
  friend detail::CallContext;
  friend class ModuleBase;

  Context() = default;
  virtual ~Context() = default;

  virtual void set_output(std::string_view name, const at::Tensor& value) = 0;
};

}  // namespace fulgur
