#include "trainer/call.h"

#include <torch/nn/module.h>

#include "base/messages.h"
#include "checkpoint/check.h"
#include "distributed/access.h"

namespace fulgur::detail {

Call::Call(TrainerImpl& trainer, Stage stage, ModuleBase& module, DataModuleBase& data,
           const std::set<Stage>& missing_steps, FitOptions options)
    : run{stage, trainer.state_for(stage), module, data, trainer.join()},
      trainer_(trainer),
      lacks_validation_step_(missing_steps.contains(Stage::Validate)),
      busy_(trainer.running, &run),
      options_(std::move(options)) {
  run.trainer.seed = global_seed();
  try {
    const auto restore = stage == Stage::Fit ? std::optional(options_.restore) : std::nullopt;
    if (auto checkpoint = folders_.open_checkpoint(options_.ckpt_path, options_.weights_path, restore))
      start_from(*std::move(checkpoint));
  } catch (...) {
    trainer_.report_failure();
    throw;
  }
}

void Call::start_from(Checkpoint checkpoint) {
  run.started_from = checkpoint.path();
  if (run.stage() != Stage::Fit || options_.restore.position) run.split_seeds = checkpoint.origin().splits;
  start_ = std::make_unique<StartingPoint>(std::move(checkpoint), options_.restore, run.device());
  if (run.stage() != Stage::Fit) return start_->rollback.commit();  // Loading weights is all or nothing by itself.
  start_->checkpoint.restoring([&] {
    check_resumable(start_->checkpoint, options_.restore);
    if (!options_.restore.position) return;
    run.resumed = start_->checkpoint.fit_state();
    run.trainer.seed = restore_seed(start_->checkpoint, run.trainer.seed);
  });
}

void Call::execute(const std::function<void()>& loop) {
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

void Call::prepare() {
  const bool resumes = start_ && run.stage() == Stage::Fit;
  run.trainer.latest = {};
  agree_on_seed();
  run.consensus.reach();  // Which sets the shared clock.
  // A resumed run learns its folder from the checkpoint.
  if (!resumes) {
    folders_.lock();
    run.logs.share_log_dir();
  }
  if (run.local_rank() == 0) {
    run.within(site::prepare_data, [&] {
      run.data.prepare_data();
      run.model.prepare_data();
    });
  }
  meet(run.group(), "the end of prepare_data");
  run.within(site::setup, [&] { run.data.setup(run.stage()); });
  run.call(site::setup);
  check_splits();
  folders_.confirm(start_ ? &start_->checkpoint : nullptr, options_.restore, options_.strict);
  run.settings.precision.convert(run.module());
  run.module().zero_grad();
  run.parallelism->take_model(run.module());
  run.settings.transfer.bring(run.module());
  if (resumes) start_->rollback.keep(run.module());
  load_files();
  if (run.stage() == Stage::Fit) return;
  start_.reset();
  run.parallelism->share_weights(run.module());
}

void Call::load_files() {
  run.trainer.weights_file.clear();
  if (!options_.weights_path.empty() && !is_search_word(options_.weights_path))
    run.saver.protect(options_.weights_path);
  const bool is_replaced = start_ && start_->checkpoint.omitted() == nullptr && options_.strict;
  const bool finds_nothing = run.options().fast_dev_run > 0 && is_search_word(options_.weights_path);
  if (!options_.weights_path.empty() && !is_replaced && !finds_nothing) {
    Checkpoint weights = folders_.open_weights(options_.weights_path, options_.strict);
    load_weights(run, weights, {.strict = options_.strict},
                 {.restores_data = !start_, .restore = {.callbacks = false, .position = false}});
    weights.restoring([&] { restore_unregistered(weights, {}, /*strict=*/false); });
  }
  if (!start_) return;
  Checkpoint& checkpoint = start_->checkpoint;
  load_weights(run, checkpoint, {.strict = options_.strict},
               {.continues_training = run.stage() == Stage::Fit, .restore = options_.restore});
  if (run.stage() != Stage::Fit) checkpoint.restoring([&] { restore_unregistered(checkpoint, {}, /*strict=*/false); });
}

// The ranks must shuffle alike, or their shards would overlap.
void Call::agree_on_seed() {
  const std::vector<std::uint64_t> seeds = from_all(run.group(), "the start of a call", run.trainer.seed);
  const std::uint64_t seed = run.trainer.seed = seeds.front();
  if (std::ranges::count(seeds, seed) == std::ssize(seeds) || run.stage() != Stage::Fit) return;
  inform("the ranks have different seeds, and training takes rank 0's.");
  seed_everything(seed);
}

// A split that is made within a call repeats the checkpoint's. One that was made before has to match it.
void Call::check_splits() const {
  if (const auto samples = split_otherwise(run.split_seeds)) {
    fail(
        "Trainer: {} samples were split with another seed than in the run of {:?}, so they would change sides. Call "
        "seed_everything({}) before random_split, or give that the seed.",
        *samples, run.started_from.string(), run.split_seeds.at(*samples));
  }
  const SplitSeeds of_rank_zero = from_rank_zero(run.group(), "comparing the splits", latest_split_seeds(Splits::All));
  const int differs = run.options().use_distributed_sampler && split_otherwise(of_rank_zero, Splits::All) ? 1 : 0;
  require(std::ranges::max(from_all(run.group(), "comparing the splits", differs)) == 0,
          "Trainer: the ranks have called random_split with different seeds, so validation samples would be trained "
          "on. Call seed_everything with the same seed on all, or give random_split the same one.");
}

std::unique_ptr<FitLoop> Call::begin_fit(Stateful* source) {
  if (lacks_validation_step_ && run.has_validation()) fail_for_missing_step(Stage::Validate);
  auto loop = std::make_unique<FitLoop>(run, folders_, source);
  loop->begin(std::move(start_));
  return loop;
}

void Call::conclude() {
  run.within(site::teardown, [&] { run.data.teardown(run.stage()); });
  run.call(site::teardown);
  run.consensus.reach();
  save_requested(run, run.trainer.last_fit);
  run.saver.wait();
  run.parallelism->return_model(run.module());
  meet(run.group(), "the end of a call");
  if (run.profiler) run.profiler->finish();
}

void Call::succeed() const {
  for (const auto& logger : run.loggers()) logger->finalize(Status::Success);
}

void Call::report_failure() {
  try {
    throw;
  } catch (const Interrupted&) {
    report(std::current_exception(), Status::Interrupted);
  } catch (...) {
    // First, since the hooks may take their time while the other ranks wait.
    trainer_.report_failure();
    report(std::current_exception(), Status::Failed);
  }
}

void Call::report(const std::exception_ptr& exception, Status status) {
  clean_up("saving in the background", [&] { run.saver.wait(); });
  run.call_on_exception(exception);
  for (const auto& logger : run.loggers()) clean_up("a logger's finalize", [&] { logger->finalize(status); });
}

}  // namespace fulgur::detail
