#include "loops/checkpoints.h"

#include "checkpoint/compose.h"

namespace fulgur::detail {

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
  if (run.is_global_zero() && std::ranges::any_of(run.saver.requests(), &SaveRequest::trained_only))
    frozen = (trainer.fitted == &run.model ? trainer.untrained : UntrainedParameters(run.module()))
                 .fingerprints(run.module());
  run.saver.save(checkpoint, frozen.is_null() ? State::Dict() : frozen);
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
