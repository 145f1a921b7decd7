#include "trainer/trainer_impl.h"

#include <csignal>

#include "base/messages.h"
#include "distributed/world.h"
#include "launch/slurm.h"
#include "trainer/resolve_options.h"

namespace fulgur::detail {
namespace {

constexpr std::int64_t default_max_epochs = 1000;

Hardware hardware_for(const TrainerOptions& options) {
  Hardware hardware = choose_hardware(options.accelerator, options.devices,
                                      {.nodes = options.num_nodes, .always_join = options.strategy != Strategy::Auto});
  const std::int64_t processes = hardware.placement.size;
  require(options.virtual_ranks.value_or(processes) % processes == 0,
          "Trainer: {} processes can't carry {} virtual ranks in equal parts. Run on a divisor of virtual_ranks.",
          processes, options.virtual_ranks.value_or(0));
  if (hardware.placement.rank != 0) prints_messages = false;
  return hardware;
}

}  // namespace

TrainerImpl::TrainerImpl(TrainerOptions given)
    : options(resolve_options(std::move(given))),
      state{.options = options, .hardware = hardware_for(options)},
      additions(options) {}

void TrainerImpl::check_idle(std::string_view call) const {
  require(running == nullptr,
          "Trainer: {} was called from a hook or step of the same Trainer, or before its Training has "
          "finished. Call it before or after.",
          call);
}

void TrainerImpl::apply_additions() {
  if (running) return;
  state.callbacks = additions.callbacks();
  if (state.hardware.placement.rank == 0) state.loggers = additions.loggers();
}

Group TrainerImpl::join() const {
  return join_world(state.hardware.placement, state.options.rank_timeout, state.options.node_timeout,
                    state.hardware.device());
}

void TrainerImpl::requeue_if_asked(const Interrupted& interruption, const std::filesystem::path& ckpt_path) const {
  const std::optional<std::string> job = slurm_job();
  if (interruption.signal() != SIGUSR1 || !job || state.hardware.placement.rank != 0) return;
  if (ckpt_path != "last") {
    warn(R"(the requeued job will run the same command, which resumes only if it gives fit the ckpt_path "last".)");
  }
  requeue(*job);
}

TrainerState& TrainerImpl::state_for(Stage stage, const std::set<Stage>& missing_steps) {
  check_idle("fit, validate, test or predict");
  if (missing_steps.contains(stage)) fail_for_missing_step(stage);
  apply_additions();
  state.cursor.evaluated.clear();
  if (stage == Stage::Fit) prepare_fit();
  return state;
}

void TrainerImpl::prepare_fit() {
  if (!options.max_epochs) {
    // The caller's loop is a limit of its own.
    const bool limited = options.max_steps >= 0 || additions.has_time_limit() || steps != nullptr;
    state.options.max_epochs = limited ? -1 : default_max_epochs;
    if (!limited) warn("max_epochs is not set, so it is {}. Set it to -1 for no limit.", default_max_epochs);
  }
  // An epoch that an exception cut short starts over.
  state.cursor.next = Cursor::Next::EpochStart;
  state.cursor.accumulate_grad_batches = state.options.accumulate_grad_batches;
  state.cursor.stop_requests.clear();
  state.cursor.training_loaded_in = state.cursor.validation_loaded_in = std::nullopt;
  state.optimization = {};
  state.kept_options = {};
  state.last_fit.reset();
}

}  // namespace fulgur::detail
