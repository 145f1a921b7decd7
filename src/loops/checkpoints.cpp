#include "loops/checkpoints.h"

#include <algorithm>

#include "base/messages.h"
#include "checkpoint/compose.h"
#include "data/split_seeds.h"
#include "distributed/access.h"
#include "distributed/file_transfer.h"
#include "state/tree.h"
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

/// The validation's loss, or else its first value, if that describes the present weights.
Scalars validation_score(Run& run) {
  Scalars found;
  for (const auto& [key, batches] : run.trainer.latest.measured_after) {
    const bool is_preferred = found.empty() || key == "val_loss" || key == "val/loss";
    if (key.starts_with("val") && is_preferred && run.trainer.latest.is_current(key))
      found = {{key, *run.logs.metric(key)}};
  }
  return found;
}

/// For the weights that `checkpoint` has.
Origin origin_of(Run& run, const State& checkpoint, bool is_of_fit) {
  const TrainerState& trainer = run.trainer;
  const State* weights = checkpoint.find("state_dict");
  const WeightSurvey survey = WeightSurvey::of(weights ? *weights : State(), run.group(), run.sharding != nullptr);
  Origin origin = trainer.fitted == &run.model ? trainer.origin : Origin();
  if (is_of_fit) origin.splits.merge(latest_split_seeds());
  origin.nonfinite = run.turned_nonfinite(survey);
  // An average may not have taken up the latest step yet.
  if (checkpoint.find("current_model_state") && origin.nonfinite.empty())
    origin.nonfinite = run.turned_nonfinite(run.survey_weights());
  origin.is_after_end = origin.is_after_end && checkpoint.find("current_model_state") == nullptr;
  origin.weights_id = run.id_of(survey);
  origin.is_final = std::ranges::any_of(run.saver.requests(), &SaveRequest::is_final);
  const Value stored = run.hparams();
  for (const auto& [key, value] : *stored.get_if<Value::Dict>()) {
    if (value != *run.model.hparams().find(key)) origin.references.push_back(key);
  }
  if (!is_of_fit) return origin;
  for (const auto& [key, keeper] : trainer.keepers()) {
    const CheckpointKeeper::Files files = keeper->files();
    if (!files.prefix.empty()) continue;
    origin.keepers.push_back({key, files.monitor, files.folder_in(run.log_dir()), files.best});
    if (trainer.latest.is_current(files.monitor)) origin.scores[files.monitor] = *run.logs.metric(files.monitor);
  }
  if (origin.scores.empty()) origin.scores = validation_score(run);
  return origin;
}

bool is_sound_file(const std::filesystem::path& path) {
  if (!storage_of(path).exists(path)) return false;
  try {
    return Checkpoint::read(path, Contents::WithoutTensors).origin().nonfinite.empty();
  } catch (const Error&) {
    return true;  // It is something else, which may matter to someone.
  }
}

/// Collective.
void spare_sound_files(Run& run, const Origin& origin, bool must_save) {
  const auto is_sound = [&](const std::filesystem::path& path) {
    return from_rank_zero(run.group(), "saving a checkpoint", run.is_global_zero() && is_sound_file(path));
  };
  for (const std::filesystem::path& path : run.saver.spare(is_sound)) {
    const std::string problem = text("{:?} has NaN or infinity at step {}, so {:?} stays as it is.",
                                     origin.nonfinite.front(), run.global_step(), path.string());
    require(!must_save, "save_checkpoint: {} Save this state under another name.", problem);
    warn("{}", problem);
  }
}

/// A hook that renames the weights in `state_dict` needn't know that averaging keeps a second set.
void rename_alike(State& checkpoint, const State& earlier) {
  const State* renamed = checkpoint.find("state_dict");
  auto* second =
      checkpoint.find("current_model_state") ? checkpoint["current_model_state"].get_if<State::Dict>() : nullptr;
  if (second == nullptr || renamed == nullptr) return;
  std::map<const void*, std::string> new_keys;
  for (const auto& [key, value] : renamed->entries()) {
    if (value.get_if<at::Tensor>() != nullptr && earlier.find(key_text(key)) == nullptr)
      new_keys[value.as<at::Tensor>().unsafeGetTensorImpl()] = key_text(key);
  }
  for (auto& [key, value] : *second) {
    const State* twin = earlier.find(key_text(key));
    if (twin == nullptr || twin->get_if<at::Tensor>() == nullptr || renamed->find(key_text(key)) != nullptr) continue;
    if (const auto found = new_keys.find(twin->as<at::Tensor>().unsafeGetTensorImpl()); found != new_keys.end())
      key = found->second;
  }
}

void show_to_hooks(Run& run, State& checkpoint, bool with_callbacks) {
  const ScopedValue about(run.event.checkpoint, &checkpoint);
  const State earlier = checkpoint.find("current_model_state") ? checkpoint.at("state_dict") : State();
  const auto follow = [&] { rename_alike(checkpoint, earlier); };
  if (with_callbacks) return run.call(site::on_load_checkpoint, follow);
  run.within(site::on_load_checkpoint, [&] { run.model.on_load_checkpoint(run, run.event); });
  follow();
}

}  // namespace

void save_requested(Run& run, const std::optional<FitState>& fit, bool must_save) {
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
  // As with an average: the file is the model that was scored, and training goes on from the other weights.
  if (trainer.validated && trainer.validated->batches == trainer.cursor.total_batches) {
    State trained = std::exchange(checkpoint["state_dict"], trainer.validated->weights);
    checkpoint["current_model_state"] = std::move(trained);
  }
  {
    const ScopedValue about(run.event.checkpoint, &checkpoint);
    run.call(site::on_save_checkpoint);
  }
  const Origin origin = origin_of(run, checkpoint, /*is_of_fit=*/fit.has_value());
  if (!origin.nonfinite.empty()) spare_sound_files(run, origin, must_save);
  seal_checkpoint(checkpoint, origin, run.saver);
  std::erase_if(trainer.latest_files, [&](const auto& file) { return file.second != origin.weights_id; });
  for (const SaveRequest& request : run.saver.requests()) trainer.latest_files[request.path] = origin.weights_id;
  State frozen;
  if ((run.is_global_zero() || run.sharding) && std::ranges::any_of(run.saver.requests(), &SaveRequest::trained_only))
    frozen = (trainer.fitted == &run.model ? trainer.untrained : UntrainedParameters(run.module()))
                 .fingerprints(run.module());
  run.saver.save(checkpoint, frozen.is_null() ? State::Dict() : frozen, writer_for(run));
}

void load_weights(Run& run, Checkpoint& checkpoint, const LoadOptions& options, const LoadPurpose& purpose) {
  State& state = checkpoint.state();
  checkpoint.restoring([&] { fill_in_omitted(checkpoint, run.module(), options.strict); });
  // A file of weights alone has nothing else for the hooks to find.
  if (state.entries().size() > 1 || purpose.restore.callbacks) show_to_hooks(run, state, purpose.restore.callbacks);
  checkpoint.restoring([&] {
    // First, since it may refuse the file.
    if (purpose.restores_data && !purpose.restore.position) {
      try {
        restore_data_module(checkpoint, run.data, /*with_position=*/false);
      } catch (const Error& error) {
        if (options.strict) throw;
        warn("{}", error.what());
      }
    }
    if (purpose.continues_training && state.find("current_model_state"))
      state["state_dict"] = State(state.at("current_model_state"));
    state.erase("current_model_state");
    restore_weights(checkpoint, run.module(), options);
    if (purpose.restore.position) restore_data_module(checkpoint, run.data, /*with_position=*/true);
  });
}

}  // namespace fulgur::detail
