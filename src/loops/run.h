#pragma once

#include <exception>
#include <memory>

#include "checkpoint/weight_survey.h"
#include "core/access.h"
#include "core/sites.h"
#include "data/split_seeds.h"
#include "loops/device_settings.h"
#include "loops/loaders.h"
#include "loops/log_router.h"
#include "sharding/sharding.h"

namespace fulgur::detail {

/// One call of the Trainer. To user code it is the `Context`, which it answers from its parts. The loops use those
/// parts directly, and call user code only through `call` and `within`, so that the run always knows what is running.
class Run final : public Context {
 public:
  Run(Stage stage, TrainerState& trainer_state, ModuleBase& module, DataModuleBase& data_module, Group group = {});
  ~Run() override = default;

  Stage stage() const override { return stage_; }
  bool sanity_checking() const override { return is_sanity_check; }
  const TrainerOptions& options() const override { return trainer.options; }
  bool has_validation() override;
  std::int64_t current_epoch() const override;
  std::int64_t global_step() const override;
  std::optional<std::int64_t> estimated_stepping_batches() override;
  double shared_time() const override;
  const Group& group() const override { return group_; }
  std::int64_t local_rank() const override { return trainer.hardware.placement.local_rank; }
  std::int64_t virtual_rank() const override;
  std::int64_t virtual_world_size() const override { return parallelism->ranks().total; }
  at::Device device() const override { return settings.device; }
  Accelerator& accelerator() const override { return *trainer.hardware.accelerator; }
  const std::vector<std::int64_t>& device_indices() const override { return trainer.hardware.indices; }
  torch::nn::Module& module() override { return ModuleAccess::network(model); }
  bool weights_are_sound() override { return turned_nonfinite(survey_weights()).empty(); }
  const Optimization& optimization() const override;
  std::int64_t accumulate_grad_batches() const override;
  void set_accumulate_grad_batches(std::int64_t batches) override;
  Group replay_training_data() override;
  void check_replay() override;
  void log(std::string_view name, const LogValue& value, const LogOptions& options) override;
  void log_metrics(const Scalars& metrics) override;
  void set_output(std::string_view name, const at::Tensor& value) override;
  std::int64_t logger_step() const override;
  bool should_log() const override;
  std::optional<double> metric(std::string_view name) override;
  Scalars callback_metrics() override;
  Scalars progress_bar_metrics() override;
  Scalars peek_progress_bar_metrics() override;
  std::optional<double> shared_metric(std::string_view name) override;
  bool metric_is_current(std::string_view name) override;
  Mode better_direction(std::string_view name) override;
  const std::vector<std::shared_ptr<Logger>>& loggers() const override;
  std::filesystem::path log_dir() override { return trainer.log_dir(); }
  void request_checkpoint(const std::filesystem::path& path, const SaveOptions& options) override;
  void request_collective_checkpoint(CheckpointRequest request) override;
  void request_snapshot(std::function<void(State)> take) override;
  bool checkpoint_exists(const std::filesystem::path& path) override;
  const std::filesystem::path& ckpt_path() const override { return started_from; }
  bool is_branch() const override { return branches_off; }
  void request_stop(std::string_view reason) override;
  void withdraw_stop(std::string_view reason) override;
  bool stop_requested() const override;

  /// As they are stored: a text that came from a variable is a reference to that.
  Value hparams() const { return trainer.variables.hidden_in(model.hparams(), "model"); }
  Value data_hparams() const { return trainer.variables.hidden_in(data.hparams(), "data"); }

  /// Collective. Of the module's present weights.
  WeightSurvey survey_weights();
  /// The keys in it that were finite when the fit began.
  std::vector<std::string> turned_nonfinite(const WeightSurvey& survey) const;
  /// See `Origin::weights_id`.
  std::int64_t id_of(const WeightSurvey& survey) const;

  /// Runs `code` between two steps of a fit as if this were a call of `stage` on `other_data`. Training's values and
  /// random state stay as they are.
  void between_steps(Stage stage, DataModuleBase& other_data, c10::function_ref<void()> code);
  bool is_within_fit() const { return is_within_fit_; }

  /// Calls the callbacks and the module. Some callbacks ask to come last, and `before_last` runs just before those.
  void call(const Hook& hook, c10::function_ref<void()> before_last = {});

  /// Calls `on_exception` of all that have one, whichever of them fail.
  void call_on_exception(const std::exception_ptr& exception);

  /// Runs `code`, which may call user code, as `site`.
  template <class Code>
  decltype(auto) within(const Site& site, const Code& code) {
    const ScopedValue running(site_, &site);
    const ScopedValue pinned(pinned_split_seeds, &split_seeds);
    const Profiler::Span timed(profiler.get(), site.name);
    try {
      return code();
    } catch (c10::Error& error) {
      settings.determinism.explain(error);
      explain_missing_gradients(error);
      throw;
    }
  }

 private:
  std::string where() const;
  void explain_missing_gradients(c10::Error& error) const;

  Stage stage_;
  bool is_within_fit_ = stage_ == Stage::Fit;
  Group group_;
  const Site* site_ = &site::trainer;
  ScopedValue<Context*> model_attachment_;
  ScopedValue<Context*> data_attachment_;

 public:
  TrainerState& trainer;
  ModuleBase& model;
  DataModuleBase& data;
  /// Null unless the model is sharded. The model's way back from its device needs it still.
  const std::unique_ptr<Sharding> sharding;
  DeviceSettings settings;
  /// Null without the option.
  const std::unique_ptr<Profiler> profiler;
  std::unique_ptr<Parallelism> parallelism;
  Saver saver;
  Consensus consensus;
  LogRouter logs;
  Loaders loaders{*this, data};
  /// What the hooks are told. Set its fields with `ScopedValue`.
  Event event;
  bool is_sanity_check = false;
  std::filesystem::path started_from;
  bool branches_off = false;
  /// What `random_split` repeats in the code that runs `within`.
  SplitSeeds split_seeds;
  /// Until a fit has taken up the position of its checkpoint, the state that has it.
  std::optional<FitState> resumed;
};

}  // namespace fulgur::detail
