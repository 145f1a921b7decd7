#include "loops/checkpoints.h"

#include "base/messages.h"
#include "checkpoint/compose.h"
#include "distributed/access.h"
#include "distributed/file_transfer.h"
#include "storage/storage.h"

namespace fulgur::detail {

namespace {

/// Collective. Those of the first `writers` ranks that don't see a file which rank 0 puts beside each checkpoint.
std::vector<std::int64_t> ranks_on_other_disks(Run& run, std::int64_t writers, std::uint32_t id) {
  if (run.trainer.hardware.placement.is_one_node()) return {};
  std::vector<std::filesystem::path> markers;
  for (const SaveRequest& request : run.saver.requests())
    markers.push_back(partial_name(request.path.string() + ".marker", id));
  if (run.is_global_zero()) {
    for (const auto& marker : markers) storage_of(marker).replace(marker, [](const Sink&) {}, Existing::Replace);
  }
  meet(run.group(), "saving a checkpoint");
  const bool sees_all =
      std::ranges::all_of(markers, [](const auto& marker) { return storage_of(marker).exists(marker); });
  const std::vector<int> sees = from_all(run.group(), "saving a checkpoint", sees_all ? 1 : 0);
  if (run.is_global_zero()) remove_files(markers);
  std::vector<std::int64_t> ranks;
  for (std::int64_t rank = 1; rank < writers; ++rank) {
    if (sees[rank] == 0) ranks.push_back(rank);
  }
  return ranks;
}

/// Collective. Nothing unless the model is sharded.
std::optional<DcpWriter> writer_for(Run& run) {
  if (!run.sharding) return std::nullopt;
  const auto while_waiting = [&channel = GroupAccess::channel(run.group()),
                              limit = run.options().rank_timeout.seconds()](double seconds) {
    channel.check_verdict();
    require(seconds < limit,
            "another rank's part has not come within the rank_timeout. Check that rank and the file system.");
  };
  const auto relay = [&group = run.group()](std::int64_t sender, const DcpWriter::Fill& fill,
                                            const std::filesystem::path& file) {
    transfer_file(group, sender, fill, group.rank() == 0 ? std::optional(file) : std::nullopt);
  };
  const std::int64_t writers = run.sharding->split().count;
  const auto id = from_rank_zero(run.group(), "saving a checkpoint", static_cast<std::uint32_t>(run.trainer.saved_at));
  return DcpWriter{.rank = run.global_rank(),
                   .writers = writers,
                   .id = id,
                   .while_waiting = while_waiting,
                   .remote = ranks_on_other_disks(run, writers, id),
                   .relay = relay};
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
