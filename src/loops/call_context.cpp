// The one implementation of `Context`.
#include <limits>
#include <thread>

#include "base/messages.h"
#include "capture/recorder.h"
#include "core/features.h"
#include "loops/call_parts.h"
#include "loops/extra_pass.h"
#include "loops/scored_weights.h"
#include "metrics/recorded_log.h"

namespace fulgur::detail {

/// The context's only way to the parts. A step that is being recorded for capture has to learn of all that it asks, so
/// each method says here how it may be replayed.
class ReplayGate {
 public:
  explicit ReplayGate(CallParts& parts) : parts_(parts) {}

  /// The usual way. A step that calls `name` is not replayed.
  CallParts& operator()(std::string_view name) const {
    check_thread(name);
    return for_any_thread(name);
  }

  void check_thread(std::string_view name) const {
    require(std::this_thread::get_id() == thread_,
            "Context: {} was called on another thread than the Trainer's. Call it in a hook or a step, or to end the "
            "run from here use Trainer::interrupt.",
            name);
  }

  /// The same for what a loader's worker may ask too.
  CallParts& for_any_thread(std::string_view name) const {
    if (Recorder::active()) {
      refuse_replay(text(
          "it calls {}. Do that in a hook such as on_train_batch_start, and give the step what it needs in a tensor",
          name));
    }
    return parts_;
  }

  /// For an answer that is the same in all steps of a fit, or a method that tells the recorder itself.
  CallParts& replayable() const { return parts_; }

  /// Returns what `read` gives. A recording holds for as long as that is the same.
  auto guarded(std::string_view name, const auto& read) const {
    if (Recorder* recorder = Recorder::active())
      recorder->guard(name, [read, &parts = parts_] { return static_cast<double>(read(parts)); });
    return read(parts_);
  }

 private:
  CallParts& parts_;
  std::thread::id thread_ = std::this_thread::get_id();
};

class CallContext final : public Context {
 public:
  explicit CallContext(CallParts& parts) : parts_(parts) {}

  // The same in all steps

  const DataModuleBase& data_module() const { return parts_.replayable().data; }
  Stage stage() const override { return parts_.replayable().stage(); }
  bool sanity_checking() const override { return parts_.replayable().logs.is_sanity_check(); }
  const TrainerOptions& options() const override { return parts_.replayable().trainer.options; }
  bool has_epochs() const override { return parts_.replayable().trainer.has_epochs; }
  const Group& group() const override { return parts_.replayable().group; }
  std::int64_t local_rank() const override { return hardware().placement.local_rank; }
  std::int64_t virtual_world_size() const override { return parts_.replayable().parallelism->ranks().total; }
  at::Device device() const override { return parts_.replayable().settings.device; }
  Accelerator& accelerator() const override { return *hardware().accelerator; }
  const std::vector<std::int64_t>& device_indices() const override { return hardware().indices; }
  torch::nn::Module& module() override { return parts_.replayable().module(); }
  std::filesystem::path log_dir() override { return parts_.replayable().trainer.log_dir(); }
  const std::filesystem::path& ckpt_path() const override { return parts_.replayable().lineage.checkpoint; }
  bool is_branch() const override { return parts_.replayable().lineage.is_branch; }
  void check_replay() override { check_extra_pass(parts_.replayable()); }

  bool has_validation() override {
    Loaders& loaders = parts_.replayable().loaders;
    return stage() == Stage::Fit && loaders.of(Stage::Validate) && !loaders.of(Stage::Validate)->empty();
  }

  std::optional<std::int64_t> estimated_stepping_batches() override {
    require(stage() == Stage::Fit, "estimated_stepping_batches: there is no training to estimate. Call it during fit.");
    return parts_.replayable().planner.estimate_steps(accumulate_grad_batches());
  }

  // Replayed while the answer stays the same

  std::int64_t current_epoch() const override {
    return parts_.guarded("current_epoch()", [](CallParts& parts) {
      return parts.loaders.asking_as_of().value_or(parts.trainer.cursor->epoch);
    });
  }

  std::int64_t virtual_rank() const override {
    return parts_.guarded("virtual_rank()", [](CallParts& parts) {
      const OwnRanks& ranks = parts.parallelism->ranks();
      return ranks.rank_at(ranks.current.value_or(0));
    });
  }

  std::int64_t accumulate_grad_batches() const override {
    return parts_.guarded("accumulate_grad_batches()",
                          [](CallParts& parts) { return parts.trainer.cursor->accumulate_grad_batches; });
  }

  bool should_log() const override {
    return parts_.guarded("should_log()", [](CallParts& parts) { return parts.logs.should_log(); });
  }

  bool stop_requested() const override {
    return parts_.guarded("stop_requested()", [](CallParts& parts) { return !parts.trainer.stop_requests.empty(); });
  }

  const Optimization& optimization() const override {
    static const Optimization none;
    if (Recorder::active()) parts_.guarded("an optimizer's learning rate", &hash_of_rates);
    return stage() == Stage::Fit ? parts_.replayable().trainer.optimization : none;
  }

  std::optional<double> metric(std::string_view name) override {
    if (Recorder* const recorder = Recorder::active()) {
      if (recorder->has_effects()) recorder->refuse("it calls metric() after log. Ask first, and log afterwards");
      parts_.guarded(text("metric({:?})", name), [key = std::string(name)](CallParts& parts) {
        return parts.logs.metric(key).value_or(std::numeric_limits<double>::lowest());
      });
    }
    return parts_.replayable().logs.metric(name);
  }

  // Replayed as an effect

  void log(std::string_view name, const LogValue& value, const LogOptions& options) override {
    parts_.check_thread("log");
    CallParts& parts = parts_.replayable();
    if (!Recorder::active()) return parts.logs.log(parts.user.site(), name, value, options);
    record_log(name, value, options,
               [&parts, &site = parts.user.site(), key = std::string(name), options](const LogValue& logged) {
                 parts.logs.log(site, key, logged, options);
               });
  }

  void set_output(std::string_view name, const at::Tensor& value) override {
    CallParts& parts = parts_.replayable();
    require(static_cast<bool>(parts.user.event().batch),
            "set_output: {:?} is set in {}, where there is no batch. Set it in a step.", name, parts.user.site().name);
    // Hooks are shown the batch of the first virtual rank.
    const auto keep = [&parts, key = std::string(name)](const at::Tensor& tensor, bool copies) {
      if (parts.parallelism->ranks().current.value_or(0) == 0)
        parts.user.event().outputs[key] = copies ? tensor.clone() : tensor;
    };
    if (!Recorder::active()) return keep(value.detach(), /*copies=*/false);
    // A replay uses the memory again.
    Recorder::active()->run_effect(
        text("the output {:?}", name), {&value, 1},
        [keep](std::span<const at::Tensor> tensors) { keep(tensors.front().detach(), true); });
  }

  // Not replayed

  std::int64_t global_step() const override {
    return parts_.for_any_thread("global_step()").trainer.cursor->global_step;
  }
  double shared_time() const override { return parts_("shared_time()").consensus.time(); }
  void stop_schedulers() override { parts_("stop_schedulers").trainer.steps_schedulers = false; }
  Group replay_training_data() override { return run_extra_pass(parts_("replay_training_data")); }
  void log_metrics(const Scalars& metrics) override { parts_("log_metrics").logs.log_metrics(metrics); }
  std::int64_t logger_step() const override { return parts_("logger_step()").logs.step(); }
  Scalars callback_metrics() override { return read_all(parts_("callback_metrics()").trainer.latest.callbacks); }
  Scalars progress_bar_metrics() override {
    return read_all(parts_("progress_bar_metrics()").trainer.latest.progress_bar);
  }
  Scalars peek_progress_bar_metrics() override {
    return parts_("peek_progress_bar_metrics()").logs.peek_progress_bar_metrics();
  }
  std::optional<double> shared_metric(std::string_view name) override {
    return parts_("shared_metric").logs.shared_metric(name);
  }
  bool metric_is_current(std::string_view name) override { return parts_("metric_is_current").logs.is_current(name); }
  Mode better_direction(std::string_view name) override {
    return parts_("better_direction").logs.better_direction(name);
  }
  const std::vector<std::shared_ptr<Logger>>& loggers() const override {
    return parts_("a logger, as log_image does").trainer.loggers;
  }
  bool checkpoint_exists(const std::filesystem::path& path) override {
    return parts_("checkpoint_exists").saver.is_taken(path);
  }
  void request_stop(std::string_view reason) override { parts_("request_stop").consensus.request_stop(reason, true); }
  void withdraw_stop(std::string_view reason) override {
    parts_("withdraw_stop").consensus.request_stop(reason, false);
  }

  bool weights_are_sound() override {
    const CallParts& parts = parts_("weights_are_sound");
    return parts.trainer.turned_nonfinite(parts.model, survey_weights(*this)).empty();
  }

  void set_accumulate_grad_batches(std::int64_t batches) override {
    FitCursor& cursor = parts_("set_accumulate_grad_batches").trainer.cursor;
    require_at_least("Context", "accumulate_grad_batches", batches, 1);
    if (batches > 1) Features(*this).check(Feature::Accumulation);
    cursor.set_accumulation(batches);
  }

  void request_checkpoint(const std::filesystem::path& path, const SaveOptions& options) override {
    parts_("request_checkpoint")
        .consensus.request_save(
            {{.path = path, .trained_only = options.trained_only, .weights_only = options.weights_only},
             current_epoch()});
  }

  void request_collective_checkpoint(CheckpointRequest request) override {
    parts_("request_collective_checkpoint").saver.request({std::move(request), current_epoch()});
  }

  void request_snapshot(std::function<void(State)> take) override {
    Saver& saver = parts_("request_snapshot").saver;
    Features(*this).check(Feature::Snapshot);
    saver.request_snapshot(std::move(take));
  }

 private:
  const Hardware& hardware() const { return parts_.replayable().trainer.hardware; }

  /// It has as many bits as a double holds.
  static std::size_t hash_of_rates(CallParts& parts) {
    std::size_t hash = 0;
    for (const auto& optimizer : parts.trainer.optimization.optimizers()) {
      for (std::size_t group = 0; group < optimizer->param_groups().size(); ++group)
        hash = c10::get_hash(hash, optimizer->lr(group));
    }
    return hash >> 12U;
  }

  ReplayGate parts_;
};

std::shared_ptr<Context> context_for(CallParts& parts) { return std::make_shared<CallContext>(parts); }

const DataModuleBase& data_module_of(Context& context) { return dynamic_cast<CallContext&>(context).data_module(); }

}  // namespace fulgur::detail
