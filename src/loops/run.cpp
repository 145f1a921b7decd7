// A run's life, and its calls of user code. See also run_batches.cpp, run_logging.cpp and run_checkpoints.cpp.

#include "loops/run.h"

#include <algorithm>

#include <torch/nn/module.h>

#include <fulgur/launch/interrupted.h>

#include "base/messages.h"
#include "distributed/access.h"
#include "distributed/replica.h"
#include "distributed/world.h"

namespace fulgur::detail {
namespace {

/// One failure while cleaning up must neither hide the first nor keep the others from their turn.
void attempt(std::string_view what, const std::function<void()>& code) {
  try {
    code();
  } catch (const std::exception& error) {
    warn("{} failed too: {}", what, error.what());
  } catch (...) {
    warn("{} failed too.", what);
  }
}

}  // namespace

Run::Run(Stage stage, TrainerState& rig, ModuleBase& module, DataModuleBase& data, Group group)
    : stage_(stage),
      rig_(rig),
      module_(module),
      data_(data),
      group_(std::move(group)),
      device_(rig.hardware.device()),
      // Predictions don't depend on who makes them.
      ranks_(stage == Stage::Predict ? std::nullopt : rig.options.virtual_ranks, group_, device_),
      seed_(global_seed()),
      module_attachment_(module.context_, this),
      data_attachment_(data.context_, this),
      determinism_(rig.options.deterministic, rig.options.benchmark, [this] { return where(); }),
      precision_(rig.options.precision, device_.type()),
      transfer_(device_, rig.options.memory_format),
      threads_(rig.options.num_threads, rig.hardware.placement),
      saver_(rig.options.save_in_background, /*writes=*/rig.hardware.placement.rank == 0),
      consensus_(group_, rig.cursor, saver_) {}

void Run::prepare() {
  if (options().profiler) {
    profiler_ = std::make_unique<Profiler>(options(), group_, device_, [this] {
      constexpr std::array names{"fit", "validate", "test", "predict"};
      return log_dir() / text("{}-rank{}.trace.json", names.at(static_cast<std::size_t>(stage_)), global_rank());
    });
  }
  rig_.board = {};
  agree_on_seed();
  // A resumed run learns its folder from the checkpoint.
  if (!checkpoint_ || stage_ != Stage::Fit) share_log_dir();
  if (local_rank() == 0) {
    within(site::prepare_data, [&] {
      data_.prepare_data();
      module_.prepare_data();
    });
  }
  meet(group_, "the end of prepare_data");
  within(site::setup, [&] { data_.setup(stage_); });
  call(site::setup);
  precision_.convert(module());
  module().zero_grad();
  transfer_.bring(module());
  if (checkpoint_) restore_weights({});
  if (stage_ == Stage::Fit) return;
  checkpoint_.reset();
  if (group_.size() == 1) return;
  check_alike(group_, distinct_parameters(module()));
  copy_from_rank_zero(group_, distinct_parameters(module()));
}

// The ranks must shuffle alike, or their shards would overlap.
void Run::agree_on_seed() {
  const std::vector<std::uint64_t> seeds = from_all(group_, "the start of a call", seed_);
  seed_ = seeds.front();
  if (std::ranges::count(seeds, seed_) == std::ssize(seeds) || stage_ != Stage::Fit) return;
  warn(
      "the ranks have different seeds. Training takes rank 0's, but what was drawn before, such as a random split, "
      "differs among them. Call seed_everything with the same seed on all.");
  seed_everything(seed_);
}

void Run::execute(const std::function<void()>& loop) {
  try {
    prepare();
    loop();
    conclude();
  } catch (...) {
    report_failure();
    throw;
  }
  succeed();
}

void Run::conclude() {
  within(site::teardown, [&] { data_.teardown(stage_); });
  call(site::teardown);
  consensus_.reach();
  save_requested();
  saver_.wait();
  meet(group_, "the end of a call");
  if (profiler_) profiler_->finish();
}

void Run::succeed() {
  for (const auto& logger : rig_.loggers) logger->finalize(Status::Success);
}

void Run::report_failure() {
  try {
    throw;
  } catch (const Interrupted&) {
    report(std::current_exception(), Status::Interrupted);
  } catch (...) {
    // First, since the hooks may take their time while the other ranks wait.
    if (group_.size() > 1) abandon_world(std::current_exception());
    report(std::current_exception(), Status::Failed);
  }
}

void Run::report(const std::exception_ptr& exception, Status status) {
  attempt("saving in the background", [&] { saver_.wait(); });
  const ScopedValue running(site_, &site::on_exception);
  const ScopedValue about(event_.exception, exception);
  for (const auto& callback : rig_.callbacks) attempt(site_->name, [&] { callback->on_exception(*this, event_); });
  attempt(site_->name, [&] { module_.on_exception(*this, event_); });
  attempt(site_->name, [&] { data_.on_exception(exception); });
  for (const auto& logger : rig_.loggers) attempt("a logger's finalize", [&] { logger->finalize(status); });
}

void Run::call(const Hook& hook) {
  const bool monitors_last = &hook == &site::on_train_epoch_end;
  within(hook, [&] {
    for (const auto& callback : rig_.callbacks) {
      if (!monitors_last || !callback->monitors_metrics()) std::invoke(hook.method, *callback, *this, event_);
    }
    std::invoke(hook.method, module_, *this, event_);
    if (!monitors_last) return;
    tracker_->synchronize();
    for (const auto& callback : rig_.callbacks) {
      if (callback->monitors_metrics()) std::invoke(hook.method, *callback, *this, event_);
    }
  });
}

const std::optional<std::vector<LimitedLoader>>& Run::loaders(Stage stage) {
  if (const auto known = loaders_.find(stage); known != loaders_.end()) return known->second;
  std::optional<std::vector<LimitedLoader>> limited;
  if (batch_limit(options(), stage).value() > 0) {
    if (const Sources sources = within(site::loading, [&] { return data_.erased_sources(stage); })) {
      limited.emplace();
      for (const SourcePtr& source : *sources)
        limited->emplace_back(source, stage, std::ssize(*limited), options(), group_, ranks_,
                              Destination{device_, precision_.floating_type()});
    }
  }
  return loaders_[stage] = std::move(limited);
}

bool Run::has_validation() {
  return stage_ == Stage::Fit && loaders(Stage::Validate) && !loaders(Stage::Validate)->empty();
}

const Optimization& Run::optimization() const {
  static const Optimization none;
  return stage_ == Stage::Fit ? rig_.optimization : none;
}

std::optional<std::int64_t> Run::estimated_stepping_batches() {
  require(stage_ == Stage::Fit, "estimated_stepping_batches: there is no training to estimate. Call it during fit.");
  const auto max_steps = options().max_steps < 0 ? std::nullopt : std::optional(options().max_steps);
  if (*options().max_epochs < 0) return max_steps;
  const auto& training = loaders(Stage::Fit);
  const std::optional<std::int64_t> batches = training ? training->front().size() : 0;
  if (!batches) return max_steps;
  const std::int64_t groups = (*batches + accumulate_grad_batches() - 1) / accumulate_grad_batches();
  const std::int64_t steps = groups * std::max<std::int64_t>(*options().max_epochs, 1);
  return std::min(steps, max_steps.value_or(steps));
}

void Run::set_accumulate_grad_batches(std::int64_t batches) {
  require_at_least("Context", "accumulate_grad_batches", batches, 1);
  require(automatic_optimization(),
          "Trainer: can't accumulate gradients in manual optimization. Step the optimizers every few batches in "
          "training_step instead.");
  rig_.cursor.accumulate_grad_batches = batches;
}

void Run::configure_optimizers() {
  rig_.optimization = within(site::configure_optimizers, [&] { return module_.configure_optimizers(); });
  for (const auto& optimizer : rig_.optimization.optimizers()) transfer_.bring_along(optimizer);
}

void Run::drop_schedulers() {
  const Optimization scheduled = std::exchange(rig_.optimization, {});
  for (const auto& optimizer : scheduled.optimizers()) rig_.optimization.add_optimizer(optimizer);
}

void Run::announce_optimizers() {
  within(site::configure_optimizers, [&] {
    for (const auto& callback : rig_.callbacks) callback->on_optimizers_configured(*this, event_);
  });
}

std::string Run::where() const {
  const std::string batch = event_.batch ? text(", batch {}", event_.step.batch_idx) : "";
  return text("{} at step {} (epoch {}{})", site_->name, global_step(), current_epoch(), batch);
}

}  // namespace fulgur::detail
