#include "loops/run.h"

#include <algorithm>

#include "base/messages.h"
#include "loops/batch.h"
#include "loops/position.h"
#include "optim/access.h"

namespace fulgur::detail {
namespace {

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
      settings(trainer, [this] { return where(); }),
      profiler(profiler_for(*this)),
      parallelism(Parallelism::make(stage, trainer.options, group_, settings.device)),
      saver(trainer.options.save_in_background, /*writes=*/trainer.hardware.placement.rank == 0),
      consensus(group_, trainer.cursor, saver),
      logs(trainer, group_, consensus, profiler.get()) {}

bool Run::has_validation() {
  return stage_ == Stage::Fit && loaders.of(Stage::Validate) && !loaders.of(Stage::Validate)->empty();
}

std::int64_t Run::virtual_rank() const {
  const OwnRanks& ranks = parallelism->ranks();
  return ranks.rank_at(ranks.current.value_or(0));
}

const Optimization& Run::optimization() const {
  static const Optimization none;
  return stage_ == Stage::Fit ? trainer.optimization : none;
}

std::optional<std::int64_t> Run::estimated_stepping_batches() {
  require(stage_ == Stage::Fit, "estimated_stepping_batches: there is no training to estimate. Call it during fit.");
  return estimate_steps(*this);
}

void Run::set_accumulate_grad_batches(std::int64_t batches) {
  require_at_least("Context", "accumulate_grad_batches", batches, 1);
  require(model.automatic_optimization(),
          "Trainer: can't accumulate gradients in manual optimization. Step the optimizers every few batches in "
          "training_step instead.");
  if (batches > 1) refuse_line_search(optimization(), "accumulate_grad_batches");
  trainer.cursor.accumulate_grad_batches = batches;
}

Group Run::replay_training_data() { return replay_epoch(*this); }

void Run::check_replay() { check_can_replay(*this); }

Value Run::hparams() const {
  return trainer.fitted == &model ? trainer.kept_options.correct_hparams(model.hparams()) : model.hparams();
}

void Run::log(std::string_view name, const LogValue& value, const LogOptions& options) {
  logs.log(*site_, name, value, options);
}

void Run::request_checkpoint(const std::filesystem::path& path, const SaveOptions& options) {
  consensus.request_save(
      {{.path = path, .trained_only = options.trained_only, .weights_only = options.weights_only}, current_epoch()});
}

void Run::request_collective_checkpoint(CheckpointRequest request) {
  saver.request({std::move(request), current_epoch()});
}

void Run::call(const Hook& hook) {
  const bool monitors_last = &hook == &site::on_train_epoch_end || &hook == &site::on_train_batch_end;
  within(hook, [&] {
    for (const auto& callback : trainer.callbacks) {
      if (!monitors_last || !callback->monitors_metrics()) std::invoke(hook.method, *callback, *this, event);
    }
    std::invoke(hook.method, model, *this, event);
    if (!monitors_last) return;
    if (&hook == &site::on_train_epoch_end) logs.tracker().synchronize();
    for (const auto& callback : trainer.callbacks) {
      if (callback->monitors_metrics()) std::invoke(hook.method, *callback, *this, event);
    }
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
