#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <variant>

#include <fulgur/base/amount.h>
#include <fulgur/base/duration.h>
#include <fulgur/device/accelerator.h>
#include <fulgur/device/devices.h>
#include <fulgur/device/modes.h>

namespace fulgur {

enum class ClipAlgorithm { Norm, Value };

/// With more than one process, both mean data-parallel training. `Ddp` joins a launcher's job even if `devices` is 1.
enum class Strategy { Auto, Ddp };

/// A number of batches, a fraction of an epoch, or a length of time.
class ValCheckInterval {
 public:
  template <std::convertible_to<Amount> Batches>
  ValCheckInterval(Batches batches) : length_(Amount(batches)) {}

  template <std::convertible_to<Duration> Time>
  ValCheckInterval(const Time& time) : length_(Duration(time)) {}

  /// One of these two is null.
  const Amount* batches() const { return std::get_if<Amount>(&length_); }
  const Duration* time() const { return std::get_if<Duration>(&length_); }

 private:
  std::variant<Amount, Duration> length_;
};

/// Names and defaults are Lightning's. The fields are in alphabetical order, which designated initializers must keep.
struct TrainerOptions {
  /// The kind of device: "cpu", "cuda", "mps" or your own. "auto" takes a GPU if there is one.
  AcceleratorChoice accelerator{};
  /// Batches whose gradients add up to one optimizer step. Each loss is divided by this.
  std::int64_t accumulate_grad_batches = 1;
  /// Write fingerprints of each step's data, random state, loss, gradients and weights, for `fulgur diff`.
  bool audit = false;
  /// At this global step, the audit also records the output of each op.
  std::optional<std::int64_t> audit_step{};
  /// Let cuDNN time its kernels and pick the fastest. Unset, it stays as it is unless `deterministic` turns it off.
  std::optional<bool> benchmark{};
  /// Validate only in every Nth epoch. With `std::nullopt`, `val_check_interval` counts batches across epochs.
  std::optional<std::int64_t> check_val_every_n_epoch = 1;
  /// Where `fulgur_logs/` goes.
  std::filesystem::path default_root_dir = ".";
  /// Stop at the first backward op that gives NaN, and show where its forward op ran. Slow.
  bool detect_anomaly = false;
  /// Unset leaves LibTorch's flags as they are.
  std::optional<Deterministic> deterministic{};
  /// How many processes to run on each node, or on which devices. `main` runs once in each.
  Devices devices{};
  /// Use a `ModelCheckpoint`, a `ModelSummary` and a `ProgressBar` if none is added.
  bool enable_checkpointing = true;
  bool enable_model_summary = true;
  bool enable_progress_bar = true;
  /// Run just this many batches of each kind, and store nothing. `true` is one.
  std::int64_t fast_dev_run = 0;
  /// With several ranks, allow a loss that leaves some parameters without a gradient.
  bool find_unused_parameters = false;
  ClipAlgorithm gradient_clip_algorithm = ClipAlgorithm::Norm;
  /// The largest norm of all gradients, or value of each element. Unset or 0, nothing is clipped.
  std::optional<double> gradient_clip_val{};
  /// While training, answer SIGTERM, SIGINT and SIGUSR1 by saving a checkpoint and throwing `Interrupted`.
  bool handle_signals = true;
  /// Run `validate`, `test` and `predict` in inference mode rather than just without gradients.
  bool inference_mode = true;
  /// How much of each loader to use: a count of batches, or a fraction. 0 skips the loop.
  Amount limit_predict_batches = 1.0;
  Amount limit_test_batches = 1.0;
  Amount limit_train_batches = 1.0;
  Amount limit_val_batches = 1.0;
  /// How often training's step values go to the loggers. 0 is never.
  std::int64_t log_every_n_steps = 50;
  /// Log the memory in use on each of this node's GPUs, or its least and most.
  std::optional<GpuMemory> log_gpu_memory{};
  /// Use a `CSVLogger` if no logger is added.
  bool logger = true;
  /// -1 is no limit. Unset, it is 1000 unless `max_steps` or `max_time` is set.
  std::optional<std::int64_t> max_epochs{};
  /// Optimizer steps; -1 is no limit.
  std::int64_t max_steps = -1;
  /// Ask to stop after training for this long.
  std::optional<Duration> max_time{};
  MemoryFormat memory_format = MemoryFormat::Preserve;
  /// A request to stop waits until both of these are reached.
  std::optional<std::int64_t> min_epochs{};
  std::optional<std::int64_t> min_steps{};
  /// Machines in the job. 1 also accepts however many a launcher has used.
  std::int64_t num_nodes = 1;
  /// Validation batches to run before training, to find mistakes early; -1 is all.
  std::int64_t num_sanity_val_steps = 2;
  /// LibTorch's threads in each process. Unset, the ranks of a node share its cores, and virtual ranks get one.
  std::optional<std::int64_t> num_threads{};
  /// Train and validate on only this much, unshuffled, to see that the model can learn at all.
  Amount overfit_batches = 0;
  Precision precision = Precision::True32;
  /// The batches that `Profiling::Trace` records: how many, and after how many that warm up.
  std::int64_t profile_batches = 3;
  std::int64_t profile_warmup = 2;
  std::optional<Profiling> profiler{};
  /// How long a rank waits for another before it ends the job.
  Duration rank_timeout = std::chrono::minutes(30);
  /// Ask the `DataModule` for new loaders every N epochs; 0 is never.
  std::int64_t reload_dataloaders_every_n_epochs = 0;
  /// Write checkpoints on another thread, from a copy of the state, while training goes on.
  bool save_in_background = false;
  Strategy strategy = Strategy::Auto;
  /// Let batch norms take their statistics from the batches of all ranks.
  bool sync_batchnorm = false;
  /// Give each rank its own part of every loader. Turn it off if the ranks load different data.
  bool use_distributed_sampler = true;
  /// How often to validate within an epoch.
  ValCheckInterval val_check_interval = 1.0;
  /// Train as this many ranks, with the same bits on any number of processes that divides it.
  std::optional<std::int64_t> virtual_ranks{};
};

}  // namespace fulgur
