#include "loops/run.h"

#include <algorithm>

#include <fulgur/state/state_dict.h>

#include "base/messages.h"
#include "base/random.h"
#include "capture/recorder.h"
#include "device/random_state.h"
#include "loops/batch.h"
#include "loops/position.h"
#include "metrics/recorded_log.h"
#include "optim/access.h"
#include "parallel/sharded.h"

namespace fulgur::detail {
namespace {

// A step that is being recorded for capture learns of all that it asks here, unless the answer never changes.

/// Returns what `read` gives. A recording holds for as long as that is the same.
auto guarded(std::string_view name, const auto& read) {
  if (Recorder* recorder = Recorder::active()) recorder->guard(name, [read] { return static_cast<double>(read()); });
  return read();
}

/// For what changes at each step, or does something.
void never_replayed(std::string_view name) {
  if (Recorder::active())
    refuse_replay(
        text("it calls {}. Do that in a hook such as on_train_batch_start, and give the step what it needs in a tensor",
             name));
}

double hash_of_rates(const Optimization& optimization) {
  std::size_t hash = 0;
  for (const auto& optimizer : optimization.optimizers()) {
    for (std::size_t group = 0; group < optimizer->param_groups().size(); ++group)
      hash = c10::get_hash(hash, optimizer->lr(group));
  }
  return static_cast<double>(hash >> 12U);
}

bool comes_last(const Callback& callback, const Hook& hook) {
  if (&hook == &site::on_train_batch_end || &hook == &site::on_train_epoch_end) return callback.monitors_metrics();
  return (&hook == &site::on_validation_epoch_end || &hook == &site::on_load_checkpoint) && callback.lends_weights();
}

std::unique_ptr<Profiler> profiler_for(Run& run) {
  if (!run.options().profiler) return nullptr;
  return std::make_unique<Profiler>(run.options(), run.group(), run.device(), [&run] {
    constexpr std::array names{"fit", "validate", "test", "predict"};
    return run.log_dir() /
           text("{}-rank{}.trace.json", names.at(static_cast<std::size_t>(run.stage())), run.global_rank());
  });
}

}  // namespace

Run::Run(Stage stage, TrainerState& trainer_state, ModuleBase& module, DataModuleBase& data_module, Group group)
    : stage_(stage),
      group_(std::move(group)),
      model_attachment_(ModuleAccess::attach(module, *this)),
      data_attachment_(ModuleAccess::attach(data_module, *this)),
      trainer(trainer_state),
      model(module),
      data(data_module),
      sharding(sharding_for(trainer.options, group_, trainer.hardware.placement.local_size)),
      settings(trainer, [this] { return where(); }),
      profiler(profiler_for(*this)),
      parallelism(Parallelism::make(stage, trainer.options, group_, settings.device, sharding.get())),
      saver(trainer.options.save_in_background, /*writes=*/trainer.hardware.placement.rank == 0),
      consensus(group_, trainer.cursor, saver),
      logs(trainer, group_, consensus, profiler.get()) {}

bool Run::has_validation() {
  return stage_ == Stage::Fit && loaders.of(Stage::Validate) && !loaders.of(Stage::Validate)->empty();
}

std::int64_t Run::current_epoch() const {
  return guarded("current_epoch()", [this] { return trainer.cursor.epoch; });
}

std::int64_t Run::global_step() const {
  never_replayed("global_step()");
  return trainer.cursor.global_step;
}

double Run::shared_time() const {
  never_replayed("shared_time()");
  return consensus.time();
}

std::int64_t Run::virtual_rank() const {
  return guarded("virtual_rank()",
                 [&ranks = parallelism->ranks()] { return ranks.rank_at(ranks.current.value_or(0)); });
}

const Optimization& Run::optimization() const {
  static const Optimization none;
  if (Recorder::active())
    guarded("an optimizer's learning rate", [this] { return hash_of_rates(trainer.optimization); });
  return stage_ == Stage::Fit ? trainer.optimization : none;
}

std::int64_t Run::accumulate_grad_batches() const {
  return guarded("accumulate_grad_batches()", [this] { return trainer.cursor.accumulate_grad_batches; });
}

std::optional<std::int64_t> Run::estimated_stepping_batches() {
  require(stage_ == Stage::Fit, "estimated_stepping_batches: there is no training to estimate. Call it during fit.");
  return estimate_steps(*this);
}

void Run::set_accumulate_grad_batches(std::int64_t batches) {
  never_replayed("set_accumulate_grad_batches");
  require_at_least("Context", "accumulate_grad_batches", batches, 1);
  require(model.automatic_optimization(),
          "Trainer: can't accumulate gradients in manual optimization. Step the optimizers every few batches in "
          "training_step instead.");
  if (batches > 1) refuse_line_search(optimization(), "accumulate_grad_batches");
  trainer.cursor.accumulate_grad_batches = batches;
}

Group Run::replay_training_data() { return replay_epoch(*this); }

void Run::check_replay() { check_can_replay(*this); }

WeightSurvey Run::survey_weights() {
  never_replayed("weights_are_sound");
  return WeightSurvey::of(state_dict(module()), group_, sharding != nullptr);
}

std::vector<std::string> Run::turned_nonfinite(const WeightSurvey& survey) const {
  std::vector<std::string> keys;
  if (trainer.fitted == &model)
    std::ranges::set_difference(survey.nonfinite, trainer.began_nonfinite, std::back_inserter(keys));
  return keys;
}

std::int64_t Run::id_of(const WeightSurvey& survey) const {
  return static_cast<std::int64_t>(derive_seed(survey.digest, trainer.cursor.total_batches) >> 1U);
}

void Run::log(std::string_view name, const LogValue& value, const LogOptions& options) {
  if (!Recorder::active()) return logs.log(*site_, name, value, options);
  record_log(name, value, options, [this, site = site_, key = std::string(name), options](const LogValue& logged) {
    logs.log(*site, key, logged, options);
  });
}

void Run::set_output(std::string_view name, const at::Tensor& value) {
  require(static_cast<bool>(event.batch), "set_output: {:?} is set in {}, where there is no batch. Set it in a step.",
          name, site_->name);
  // Hooks are shown the batch of the first virtual rank.
  const auto keep = [this, key = std::string(name)](const at::Tensor& tensor, bool copies) {
    if (parallelism->ranks().current.value_or(0) == 0) event.outputs[key] = copies ? tensor.clone() : tensor;
  };
  if (!Recorder::active()) return keep(value.detach(), /*copies=*/false);
  // A replay uses the memory again.
  Recorder::active()->run_effect(text("the output {:?}", name), {&value, 1},
                                 [keep](std::span<const at::Tensor> tensors) { keep(tensors.front().detach(), true); });
}

void Run::explain_missing_gradients(c10::Error& error) const {
  const std::string& message = error.msg();
  const bool is_about_gradients = message.find("nference tensor") != std::string::npos ||
                                  message.find("InferenceMode") != std::string::npos ||
                                  (!logs.in_training() && message.find("does not require grad") != std::string::npos);
  if (!is_about_gradients || !error.context().empty()) return;
  error.add_context(
      "Evaluation runs without gradients. To compute some, put a torch::AutoGradMode guard(true) into the step, and "
      "set the Trainer's inference_mode to false.");
}

void Run::log_metrics(const Scalars& metrics) {
  never_replayed("log_metrics");
  logs.log_metrics(metrics);
}

std::int64_t Run::logger_step() const {
  never_replayed("logger_step()");
  return logs.step();
}

bool Run::should_log() const {
  return guarded("should_log()", [this] { return !is_sanity_check && logs.should_log(); });
}

std::optional<double> Run::metric(std::string_view name) {
  Recorder* const recorder = Recorder::active();
  if (!recorder) return logs.metric(name);
  if (recorder->has_effects()) recorder->refuse("it calls metric() after log. Ask first, and log afterwards");
  recorder->guard(text("metric({:?})", name), [this, key = std::string(name)] {
    return logs.metric(key).value_or(std::numeric_limits<double>::lowest());
  });
  return logs.metric(name);
}

Scalars Run::callback_metrics() {
  never_replayed("callback_metrics()");
  return read_all(trainer.latest.callbacks);
}

Scalars Run::progress_bar_metrics() {
  never_replayed("progress_bar_metrics()");
  return read_all(trainer.latest.progress_bar);
}

Scalars Run::peek_progress_bar_metrics() {
  never_replayed("peek_progress_bar_metrics()");
  return logs.peek_progress_bar_metrics();
}

std::optional<double> Run::shared_metric(std::string_view name) {
  never_replayed("shared_metric");
  return logs.shared_metric(name);
}

bool Run::metric_is_current(std::string_view name) {
  never_replayed("metric_is_current");
  return logs.is_current(name);
}

Mode Run::better_direction(std::string_view name) {
  never_replayed("better_direction");
  return logs.better_direction(name);
}

const std::vector<std::shared_ptr<Logger>>& Run::loggers() const {
  never_replayed("a logger, as log_image does");
  return trainer.loggers;
}

void Run::request_checkpoint(const std::filesystem::path& path, const SaveOptions& options) {
  never_replayed("request_checkpoint");
  consensus.request_save(
      {{.path = path, .trained_only = options.trained_only, .weights_only = options.weights_only}, current_epoch()});
}

void Run::request_collective_checkpoint(CheckpointRequest request) {
  never_replayed("request_collective_checkpoint");
  saver.request({std::move(request), current_epoch()});
}

void Run::request_snapshot(std::function<void(State)> take) {
  never_replayed("request_snapshot");
  require(!sharding, "request_snapshot: no rank has all of a sharded model. Request a checkpoint instead.");
  saver.request_snapshot(std::move(take));
}

bool Run::checkpoint_exists(const std::filesystem::path& path) {
  never_replayed("checkpoint_exists");
  return saver.is_taken(path);
}

void Run::request_stop(std::string_view reason) {
  never_replayed("request_stop");
  consensus.request_stop(reason, true);
}

void Run::withdraw_stop(std::string_view reason) {
  never_replayed("withdraw_stop");
  consensus.request_stop(reason, false);
}

bool Run::stop_requested() const {
  return guarded("stop_requested()", [this] { return !trainer.cursor.stop_requests.empty(); });
}

void Run::between_steps(Stage stage, DataModuleBase& other_data, c10::function_ref<void()> code) {
  const IsolatedRandomState isolated(device());
  const ScopedValue as_stage(stage_, stage);
  const ScopedValue unseen(trainer.latest, trainer.latest);
  const auto attachment = ModuleAccess::attach(other_data, *this);
  const ScopedValue other_loaders(loaders, Loaders(*this, other_data));
  if (stage != Stage::Predict || !options().virtual_ranks) return code();
  const ScopedValue real_ranks(parallelism, Parallelism::make(stage, options(), group_, device(), nullptr));
  code();
}

void Run::call(const Hook& hook, c10::function_ref<void()> before_last) {
  const auto call_those = [&](bool last) {
    for (const auto& callback : trainer.callbacks) {
      if (comes_last(*callback, hook) == last) std::invoke(hook.method, *callback, *this, event);
    }
  };
  within(hook, [&] {
    call_those(/*last=*/false);
    std::invoke(hook.method, model, *this, event);
    if (before_last) before_last();
    call_those(/*last=*/true);
  });
}

void Run::call_on_exception(const std::exception_ptr& exception) {
  const ScopedValue running(site_, &site::on_exception);
  const ScopedValue about(event.exception, exception);
  for (const auto& callback : trainer.callbacks) clean_up(site_->name, [&] { callback->on_exception(*this, event); });
  clean_up(site_->name, [&] { model.on_exception(*this, event); });
  clean_up(site_->name, [&] { data.on_exception(exception); });
}

std::string Run::where() const {
  const std::string batch = event.batch ? text(", batch {}", event.step.batch_idx) : "";
  return text("{} at step {} (epoch {}{})", site_->name, global_step(), current_epoch(), batch);
}

}  // namespace fulgur::detail
