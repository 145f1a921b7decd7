#include "loops/checkpoints.h"

#include "base/messages.h"
#include "checkpoint/compose.h"
#include "distributed/access.h"

namespace fulgur::detail {

namespace {

/// Collective. Nothing unless the model is sharded.
std::optional<DcpWriter> writer_for(Run& run) {
  if (!run.sharding) return std::nullopt;
  const auto while_waiting = [&channel = GroupAccess::channel(run.group()),
                              limit = run.options().rank_timeout.seconds()](double seconds) {
    channel.check_verdict();
    require(seconds < limit,
            "another rank's part has not come within the rank_timeout. Save into a folder that all ranks share.");
  };
  return DcpWriter{
      .rank = run.global_rank(),
      .writers = run.sharding->split().count,
      .id = from_rank_zero(run.group(), "saving a checkpoint", static_cast<std::uint32_t>(run.trainer.saved_at)),
      .while_waiting = while_waiting};
}

}  // namespace

void save_requested(Run& run, const std::optional<FitState>& fit) {
  if (!run.saver.is_wanted()) return run.saver.poll();
  const Profiler::Span timed(run.profiler.get(), site::saving.name);
  TrainerState& trainer = run.trainer;
  trainer.saved_at = next_save_time(trainer.saved_at);
  if (trainer.run_id == 0) trainer.run_id = trainer.saved_at;
  State checkpoint = compose_checkpoint({.module = run.module(),
                                         .hparams = run.hparams(),
                                         .optimization = trainer.optimization,
                                         .callbacks = trainer.callbacks,
                                         .cursor = trainer.cursor,
                                         .fit = fit,
                                         .saved_at = trainer.saved_at,
                                         .run_id = trainer.run_id},
                                        run.saver);
  {
    const ScopedValue about(run.event.checkpoint, &checkpoint);
    run.call(site::on_save_checkpoint);
  }
  State frozen;
  if ((run.is_global_zero() || run.sharding) && std::ranges::any_of(run.saver.requests(), &SaveRequest::trained_only))
    frozen = (trainer.fitted == &run.model ? trainer.untrained : UntrainedParameters(run.module()))
                 .fingerprints(run.module());
  run.saver.save(checkpoint, frozen.is_null() ? State::Dict() : frozen, writer_for(run));
}

void load_weights(Run& run, Checkpoint& checkpoint, const LoadOptions& options, const RestoreOptions& restore) {
  checkpoint.restoring([&] { fill_in_omitted(checkpoint, run.module(), options.strict); });
  // A file of weights alone has nothing else for the hooks to find.
  if (checkpoint.state().entries().size() > 1 || restore.callbacks) {
    const ScopedValue about(run.event.checkpoint, &checkpoint.state());
    if (restore.callbacks) {
      run.call(site::on_load_checkpoint);
    } else {
      run.within(site::on_load_checkpoint, [&] { run.model.on_load_checkpoint(run, run.event); });
    }
  }
  checkpoint.restoring([&] {
    restore_weights(checkpoint, run.module(), options);
    if (restore.position) restore_data_module(checkpoint, run.data);
  });
}

}  // namespace fulgur::detail
