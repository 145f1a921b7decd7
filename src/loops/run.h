#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <vector>

#include <fulgur/core/callback.h>
#include <fulgur/core/data_module.h>
#include <fulgur/core/module_base.h>
#include <fulgur/state/state_dict.h>

#include "base/scope.h"
#include "core/sites.h"
#include "device/determinism.h"
#include "device/hardware.h"
#include "device/memory_cache.h"
#include "device/precision.h"
#include "device/threads.h"
#include "device/transfer.h"
#include "loops/checkpoint.h"
#include "loops/consensus.h"
#include "loops/cursor.h"
#include "loops/feed.h"
#include "loops/profiler.h"
#include "loops/virtual_ranks.h"
#include "metrics/async_reader.h"
#include "metrics/tracker.h"

namespace fulgur::detail {

/// What a Trainer keeps from one call to the next.
struct TrainerState {
  TrainerOptions options;
  Hardware hardware{};
  std::vector<std::shared_ptr<Callback>> callbacks{};
  std::vector<std::shared_ptr<Logger>> loggers{};
  Cursor cursor{};
  LatestValues board{};
  /// What rank 0 last told the others of its loggers.
  std::optional<std::filesystem::path> shared_log_dir{};
  bool has_loggers = false;

  // What a checkpoint needs of the latest `fit`, also after that has returned.
  Optimization optimization{};
  State training{};
  State::Dict extra_entries{};
  std::int64_t saved_at = 0;

  std::filesystem::path log_dir() const;
};

/// One call of the Trainer. To user code it is the `Context`; to the loops it is the only way to reach user code.
class Run final : public Context {
 public:
  Run(Stage stage, TrainerState& rig, ModuleBase& module, DataModuleBase& data, Group group = {});
  ~Run() override = default;

  // For user code

  Stage stage() const override { return stage_; }
  bool sanity_checking() const override { return sanity_checking_; }
  const TrainerOptions& options() const override { return rig_.options; }
  std::int64_t current_epoch() const override { return rig_.cursor.epoch; }
  std::int64_t global_step() const override { return rig_.cursor.global_step; }
  std::optional<std::int64_t> estimated_stepping_batches() override;
  const Group& group() const override { return group_; }
  std::int64_t local_rank() const override { return rig_.hardware.placement.local_rank; }
  std::int64_t virtual_rank() const override { return ranks_.rank_of(ranks_.lanes().current.value_or(0)); }
  at::Device device() const override { return device_; }
  Accelerator& accelerator() const override { return *rig_.hardware.accelerator; }
  const std::vector<std::int64_t>& device_indices() const override { return rig_.hardware.indices; }
  torch::nn::Module& module() override { return module_.erased_network(); }
  const Optimization& optimization() const override;
  bool has_validation() override;
  std::int64_t accumulate_grad_batches() const override { return rig_.cursor.accumulate_grad_batches; }
  void set_accumulate_grad_batches(std::int64_t batches) override;
  void log(std::string_view name, const LogValue& value, const LogOptions& options) override;
  void log_metrics(const Scalars& metrics) override;
  std::int64_t logger_step() const override { return *axis_; }
  bool should_log() const override;
  std::optional<double> metric(std::string_view name) override;
  std::optional<double> shared_metric(std::string_view name) override;
  Scalars callback_metrics() override { return read_all(rig_.board.callbacks); }
  Scalars progress_bar_metrics() override { return read_all(rig_.board.progress_bar); }
  const std::vector<std::shared_ptr<Logger>>& loggers() const override { return rig_.loggers; }
  std::filesystem::path log_dir() override { return rig_.log_dir(); }
  void request_checkpoint(const std::filesystem::path& path, const SaveOptions& options) override;
  const std::filesystem::path& ckpt_path() const override { return ckpt_path_; }
  void request_stop(std::string_view reason) override { consensus_.request_stop(reason, true); }
  void withdraw_stop(std::string_view reason) override { consensus_.request_stop(reason, false); }
  bool stop_requested() const override { return !rig_.cursor.stop_requests.empty(); }

  // For the loops

  /// Runs `loop` between the setup and teardown hooks, and sees to `on_exception` and the loggers however it ends.
  void execute(const std::function<void()>& loop);

  /// Its parts, for a loop that is driven from outside. The last is called while handling what another threw.
  void prepare();
  void conclude();
  void succeed();
  void report_failure();

  Cursor& cursor() { return rig_.cursor; }
  LatestValues& board() { return rig_.board; }
  Consensus& consensus() { return consensus_; }
  VirtualRanks& ranks() { return ranks_; }
  const PrecisionScope& precision() const { return precision_; }
  const Transfer& transfer() const { return transfer_; }
  double shared_time() const override { return consensus_.time(); }
  std::uint64_t seed() const { return seed_; }
  bool automatic_optimization() const { return module_.automatic_optimization(); }

  /// What the hooks are told. Set its fields with `ScopedValue`.
  Event& event() { return event_; }
  ScopedValue<Tracker*> log_into(Tracker& tracker) { return {tracker_, &tracker}; }
  ScopedValue<const std::int64_t*> count_steps_in(const std::int64_t& axis) { return {axis_, &axis}; }
  ScopedValue<bool> as_sanity_check() { return {sanity_checking_, true}; }

  /// Where `manual_backward` goes.
  using Backward = std::function<void(const at::Tensor&, const BackwardOptions&)>;
  ScopedValue<Backward> route_backward(Backward backward) { return {backward_, std::move(backward)}; }

  /// Runs `code`, which may call user code, as `site`.
  template <class Code>
  decltype(auto) within(const Site& site, const Code& code) {
    const ScopedValue running(site_, &site);
    const Profiler::Span timed(profiler_.get(), site.name);
    try {
      return code();
    } catch (const c10::Error& error) {
      determinism_.explain(error);
      throw;
    }
  }

  /// Calls the callbacks and the module.
  void call(const Hook& hook);

  /// The loaders for the loop of `stage`, from the data module the first time. Nothing if it has none or the limit is
  /// 0.
  const std::optional<std::vector<LimitedLoader>>& loaders(Stage stage);
  void forget_loaders(Stage stage) { loaders_.erase(stage); }

  /// The next batch of `feed`.
  Feed::Item fetch(Feed& feed);

  /// Tells the profiler that a batch of the call's own loop is about to be fetched.
  void count_batch() {
    if (profiler_) profiler_->next_batch();
  }

  /// Makes a batch ready for the module, and then the subject of hooks and of `log` for as long as this lives. Training
  /// has one for each lane, of which the hooks see the first.
  class BatchScope {
   public:
    BatchScope(Run& run, std::span<Feed::Item> items, LoaderIndex loader, std::int64_t stamp);
    BatchScope(const BatchScope&) = delete;
    BatchScope& operator=(const BatchScope&) = delete;
    ~BatchScope();

   private:
    Run& run_;
  };

  /// Runs `code` in each lane's turn, with that lane's batch.
  void take_turns(const std::function<void(std::int64_t)>& code);

  // The module's own methods. The steps take the batch in scope.
  void configure_optimizers();
  Loss training_step();
  AnyBatch evaluation_step(Stage stage, const Site& site);
  void module_backward(const at::Tensor& loss, const BackwardOptions& options);
  void clip_gradients(optim::Optimizer& optimizer);

  /// For a trial, whose learning rates are not theirs to set.
  void drop_schedulers();

  /// Sends `row` to the loggers, at `step`.
  void write(const DeviceScalars& row, std::int64_t step);

  /// The same with the epoch added, unless the row has a "step" of its own.
  void write_with_epoch(DeviceScalars row, std::int64_t step);

  void log_hyperparameters();

  /// Collective. Tells the other ranks where rank 0 logs, and whether it does.
  void share_log_dir();
  bool has_loggers() const { return rig_.has_loggers; }

  Saver& saver() override { return saver_; }

  /// Notes the fit loop's state, and that of data module and loggers, for the checkpoints that follow.
  void record_training(State training, State::Dict extra_entries);
  void forget_training() { rig_.training = {}; }

  /// Carries out the requests for checkpoints. Call it only at a safe point.
  void save_requested();
  bool wants_checkpoint() const { return !saver_.requests().empty() || !snapshot_takers_.empty(); }

  /// Makes `execute` load the weights of `checkpoint`, and `fit` resume from it.
  void start_from(Checkpoint checkpoint);
  std::optional<Checkpoint>& starting_point() { return checkpoint_; }
  void restore_weights(const LoadOptions& options);

  /// In this order, with `announce_optimizers` between them.
  void restore_callbacks_and_loggers();
  void restore_optimizers();
  void announce_optimizers();

 private:
  void backward(const at::Tensor& loss, const BackwardOptions& options) override;
  void request_snapshot(std::function<void(State)> take) override { snapshot_takers_.push_back(std::move(take)); }
  void replay_training_data() override;
  Scalars glance_at_progress() override { return glance_.read(rig_.board.progress_bar); }
  void make_ready(Feed::Item& item);
  void show(const Feed::Item& item);
  void agree_on_seed();
  State checkpoint();
  void report(const std::exception_ptr& exception, Status status);
  std::string where() const;

  Stage stage_;
  TrainerState& rig_;
  ModuleBase& module_;
  DataModuleBase& data_;
  Group group_;
  at::Device device_;
  VirtualRanks ranks_;
  std::uint64_t seed_;
  ScopedValue<Context*> module_attachment_;
  ScopedValue<Context*> data_attachment_;
  DeterminismScope determinism_;
  PrecisionScope precision_;
  Transfer transfer_;
  ThreadScope threads_;
  MemoryCache memory_;
  AsyncReader glance_{device_};
  std::unique_ptr<Profiler> profiler_;
  Saver saver_;
  Consensus consensus_;
  Backward backward_;
  std::vector<std::function<void(State)>> snapshot_takers_;
  std::optional<Checkpoint> checkpoint_;
  std::filesystem::path ckpt_path_;
  std::map<Stage, std::optional<std::vector<LimitedLoader>>> loaders_;
  const Site* site_ = &site::trainer;
  Tracker* tracker_ = nullptr;
  const std::int64_t* axis_ = &rig_.cursor.logger_step;
  std::span<Feed::Item> items_;
  Event event_;
  bool sanity_checking_ = false;
};

}  // namespace fulgur::detail
