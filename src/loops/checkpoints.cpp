#include "loops/checkpoints.h"

#include "checkpoint/compose.h"

namespace fulgur::detail {

void save_requested(Run& run, const std::optional<FitState>& fit) {
  if (!run.saver.is_wanted()) return run.saver.poll();
  const Profiler::Span timed(run.profiler.get(), site::saving.name);
  TrainerState& trainer = run.trainer;
  trainer.saved_at = next_save_time(trainer.saved_at);
  State checkpoint = compose_checkpoint({.module = run.module(),
                                         .hparams = run.model.hparams(),
                                         .optimization = trainer.optimization,
                                         .callbacks = trainer.callbacks,
                                         .cursor = trainer.cursor,
                                         .fit = fit,
                                         .saved_at = trainer.saved_at},
                                        run.saver);
  {
    const ScopedValue about(run.event.checkpoint, &checkpoint);
    run.call(site::on_save_checkpoint);
  }
  run.saver.save(checkpoint);
}

void load_weights(Run& run, Checkpoint& checkpoint, const LoadOptions& options) {
  {
    const ScopedValue about(run.event.checkpoint, &checkpoint.state());
    run.call(site::on_load_checkpoint);
  }
  checkpoint.restoring([&] {
    restore_weights(checkpoint, run.module(), options);
    restore_data_module(checkpoint, run.data);
  });
}

}  // namespace fulgur::detail
