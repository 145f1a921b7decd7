#include "trainer/trainer_impl.h"

#include <csignal>

#include "base/messages.h"
#include "distributed/world.h"
#include "launch/slurm.h"
#include "trainer/checkpoint_finder.h"
#include "trainer/resolve_options.h"

namespace fulgur {
namespace {

constexpr std::int64_t default_max_epochs = 1000;

detail::Hardware hardware_for(const TrainerOptions& options) {
  detail::Hardware hardware =
      detail::choose_hardware(options.accelerator, options.devices,
                              {.nodes = options.num_nodes, .always_join = options.strategy == Strategy::Ddp});
  const std::int64_t processes = hardware.placement.size;
  detail::require(
      options.virtual_ranks.value_or(processes) % processes == 0,
      "Trainer: {} processes can't carry {} virtual ranks in equal parts. Run on a divisor of virtual_ranks.",
      processes, options.virtual_ranks.value_or(0));
  if (hardware.placement.rank != 0) detail::prints_messages = false;
  return hardware;
}

}  // namespace

Trainer::Impl::Call::Call(Impl& trainer, Stage stage, ModuleBase& module, DataModuleBase& data,
                          const std::set<Stage>& missing, const std::filesystem::path& ckpt_path)
    : run{stage, trainer.rig_for(stage, missing), module, data, trainer.join()},
      trainer_(trainer),
      lacks_validation_step_(missing.contains(Stage::Validate)),
      busy_(trainer.running, &run) {
  try {
    detail::CheckpointFinder(trainer.rig).start(run, ckpt_path);
  } catch (...) {
    if (run.world_size() > 1) detail::abandon_world(std::current_exception());
    throw;
  }
}

std::unique_ptr<detail::FitLoop> Trainer::Impl::Call::make_fit_loop() {
  if (lacks_validation_step_ && run.has_validation()) detail::fail_for_missing_step(Stage::Validate);
  return std::make_unique<detail::FitLoop>(
      run, [this, finder = detail::CheckpointFinder(trainer_.rig)] { return finder.save_for_signal(run); });
}

Trainer::Impl::Impl(TrainerOptions options)
    : rig{.options = detail::resolve_options(std::move(options)), .hardware = hardware_for(rig.options)},
      equipment(rig.options) {}

void Trainer::Impl::check_idle(std::string_view call) const {
  detail::require(running == nullptr,
                  "Trainer: {} was called from a hook or step of the same Trainer, or before its Training has "
                  "finished. Call it before or after.",
                  call);
}

void Trainer::Impl::equip() {
  if (running) return;
  rig.callbacks = equipment.callbacks();
  if (rig.hardware.placement.rank == 0) rig.loggers = equipment.loggers();
}

Group Trainer::Impl::join() const {
  return detail::join_world(rig.hardware.placement, rig.options.rank_timeout, rig.hardware.device());
}

void Trainer::Impl::requeue_if_asked(const Interrupted& interruption, const std::filesystem::path& ckpt_path) const {
  const std::optional<std::string> job = detail::slurm_job();
  if (interruption.signal() != SIGUSR1 || !job || rig.hardware.placement.rank != 0) return;
  if (ckpt_path != "last") {
    detail::warn(
        R"(the requeued job will run the same command, which resumes only if it gives fit the ckpt_path "last".)");
  }
  detail::requeue(*job);
}

detail::TrainerState& Trainer::Impl::rig_for(Stage stage, const std::set<Stage>& missing) {
  check_idle("fit, validate, test or predict");
  if (missing.contains(stage)) detail::fail_for_missing_step(stage);
  equip();
  rig.cursor.evaluated.clear();
  if (stage == Stage::Fit) prepare_fit();
  return rig;
}

void Trainer::Impl::prepare_fit() {
  if (!rig.options.max_epochs) {
    const bool limited = rig.options.max_steps >= 0 || equipment.has_time_limit();
    rig.options.max_epochs = limited ? -1 : default_max_epochs;
    if (!limited) detail::warn("max_epochs is not set, so it is {}. Set it to -1 for no limit.", default_max_epochs);
  }
  // An epoch that an exception cut short starts over.
  rig.cursor.next = detail::Cursor::Next::EpochStart;
  rig.cursor.accumulate_grad_batches = rig.options.accumulate_grad_batches;
  rig.cursor.stop_requests.clear();
  rig.cursor.training_loaded_in = rig.cursor.validation_loaded_in = std::nullopt;
  rig.optimization = {};
  rig.training = {};
  rig.extra_entries.clear();
}

}  // namespace fulgur
