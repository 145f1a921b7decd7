#include "loops/checkpoints.h"

#include <algorithm>

#include "base/messages.h"
#include "checkpoint/compose.h"
#include "checkpoint/old_head.h"
#include "core/data_shaped.h"
#include "data/split_seeds.h"
#include "distributed/access.h"
#include "libtorch/tensors.h"
#include "loops/scored_weights.h"
#include "state/other_weights.h"
#include "state/tree.h"
#include "storage/storage.h"

namespace fulgur::detail {

namespace {

/// The validation's loss, or else its first value, if that describes the present weights.
Scalars validation_score(CallParts& parts) {
  Scalars found;
  for (const auto& [key, batches] : parts.trainer.latest.measured_after) {
    const bool is_preferred = found.empty() || key == "val_loss" || key == "val/loss";
    if (key.starts_with("val") && is_preferred && parts.trainer.latest.is_current(key))
      found = {{key, *parts.logs.metric(key)}};
  }
  return found;
}

/// For the weights that `checkpoint` has.
Origin origin_of(CallParts& parts, const State& checkpoint, bool is_of_fit) {
  const TrainerState& trainer = parts.trainer;
  const State* weights = checkpoint.find("state_dict");
  const WeightSurvey survey = WeightSurvey::of(weights ? *weights : State(), parts.group);
  Origin origin = trainer.fitted == &parts.model ? trainer.origin : Origin();
  if (is_of_fit) origin.splits.merge(latest_split_seeds());
  origin.nonfinite = parts.trainer.turned_nonfinite(parts.model, survey);
  // An average may not have taken up the latest step yet.
  if (checkpoint.find("current_model_state") && origin.nonfinite.empty())
    origin.nonfinite = parts.trainer.turned_nonfinite(parts.model, survey_weights(parts.context));
  origin.is_after_end = origin.is_after_end && checkpoint.find("current_model_state") == nullptr;
  origin.weights_id = parts.trainer.id_of(survey);
  origin.is_final = std::ranges::any_of(parts.saver.requests(), &SaveRequest::is_final);
  const Value stored = parts.hparams();
  for (const auto& [key, value] : *stored.get_if<Value::Dict>()) {
    if (value != *parts.model.hparams().find(key)) origin.references.push_back(key);
  }
  if (!is_of_fit) return origin;
  for (const auto& [key, keeper] : trainer.keepers()) {
    const CheckpointKeeper::Files files = keeper->files();
    if (!files.prefix.empty()) continue;
    origin.keepers.push_back({key, files.monitor, files.folder_in(parts.context.log_dir()), files.best});
    if (trainer.latest.is_current(files.monitor)) origin.scores[files.monitor] = *parts.logs.metric(files.monitor);
  }
  if (origin.scores.empty()) origin.scores = validation_score(parts);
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
void spare_sound_files(CallParts& parts, const Origin& origin, bool must_save) {
  const auto is_sound = [&](const std::filesystem::path& path) {
    return from_rank_zero(parts.group, "saving a checkpoint", parts.context.is_global_zero() && is_sound_file(path));
  };
  for (const std::filesystem::path& path : parts.saver.spare(is_sound)) {
    const std::string problem = text("{:?} has NaN or infinity at step {}, so {:?} stays as it is.",
                                     origin.nonfinite.front(), parts.context.global_step(), path.string());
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
      new_keys[identity_of(value.as<at::Tensor>())] = key_text(key);
  }
  for (auto& [key, value] : *second) {
    const State* twin = earlier.find(key_text(key));
    if (twin == nullptr || twin->get_if<at::Tensor>() == nullptr || renamed->find(key_text(key)) != nullptr) continue;
    if (const auto found = new_keys.find(identity_of(twin->as<at::Tensor>())); found != new_keys.end())
      key = found->second;
  }
}

void show_to_hooks(CallParts& parts, State& checkpoint, bool with_callbacks) {
  const ScopedValue about(parts.user.event().checkpoint, &checkpoint);
  const State earlier = checkpoint.find("current_model_state") ? checkpoint.at("state_dict") : State();
  const auto follow = [&] { rename_alike(checkpoint, earlier); };
  if (with_callbacks) return parts.user.call(site::on_load_checkpoint, follow);
  parts.user.within(site::on_load_checkpoint,
                    [&] { parts.model.on_load_checkpoint(parts.context, parts.user.event()); });
  follow();
}

void restore_meaning_of_data(Checkpoint& checkpoint, DataModuleBase& data, bool strict) try {
  restore_data_module(checkpoint, data, /*with_position=*/false);
} catch (const Error& error) {
  if (strict) throw;
  warn("{}", error.what());
}

}  // namespace

void save_requested(CallParts& parts, const std::optional<FitState>& fit, bool must_save) {
  if (!parts.saver.is_wanted()) return parts.saver.poll();
  const Profiler::Span timed(parts.profiler.get(), site::saving.name);
  TrainerState& trainer = parts.trainer;
  trainer.saved_at = next_save_time(trainer.saved_at);
  if (trainer.run_id == 0) trainer.run_id = trainer.saved_at;
  State checkpoint = compose_checkpoint({.module = parts.module(),
                                         .hparams = parts.hparams(),
                                         .optimization = trainer.optimization,
                                         .callbacks = trainer.callbacks,
                                         .cursor = *trainer.cursor,
                                         .fit = fit,
                                         .saved_at = trainer.saved_at,
                                         .run_id = trainer.run_id},
                                        parts.saver);
  // As with an average: the file is the model that was scored, and training goes on from the other weights.
  if (trainer.validated && trainer.validated->batches == trainer.cursor->total_batches) {
    State trained = std::exchange(checkpoint["state_dict"], trainer.validated->weights);
    checkpoint["current_model_state"] = std::move(trained);
  }
  {
    const ScopedValue about(parts.user.event().checkpoint, &checkpoint);
    parts.user.call(site::on_save_checkpoint);
  }
  const Origin origin = origin_of(parts, checkpoint, /*is_of_fit=*/fit.has_value());
  if (!origin.nonfinite.empty()) spare_sound_files(parts, origin, must_save);
  seal_checkpoint(checkpoint, origin, parts.saver);
  std::erase_if(trainer.latest_files, [&](const auto& file) { return file.second != origin.weights_id; });
  for (const SaveRequest& request : parts.saver.requests()) trainer.latest_files[request.path] = origin.weights_id;
  const std::optional<DcpWriter> writer = parts.parallelism->writer_for(parts.saver, trainer.saved_at);
  State frozen = State::Dict();
  if ((parts.context.is_global_zero() || writer) &&
      std::ranges::any_of(parts.saver.requests(), &SaveRequest::trained_only))
    frozen = (trainer.fitted == &parts.model ? trainer.untrained : UntrainedParameters(parts.module()))
                 .fingerprints(parts.module());
  if (parts.saver.save(checkpoint, frozen, writer, /*at_once=*/must_save)) return;
  trainer.latest_files.clear();
  parts.user.within(site::on_exception, [&] {
    for (const auto& [key, keeper] : trainer.keepers()) {
      if (keeper->files().prefix.empty()) keeper->on_exception(parts.context, parts.user.event());
    }
  });
}

void load_weights(CallParts& parts, Checkpoint& checkpoint, const LoadOptions& options, const LoadPurpose& purpose) {
  State& state = checkpoint.state();
  checkpoint.restoring([&] { fill_in_omitted(checkpoint, parts.module(), options.strict); });
  // A file of weights alone has nothing else for the hooks to find.
  if (state.entries().size() > 1 || purpose.restore.callbacks) show_to_hooks(parts, state, purpose.restore.callbacks);
  checkpoint.restoring([&] {
    // First, since it may refuse the file.
    if (purpose.restores_data && !purpose.restore.position)
      restore_meaning_of_data(checkpoint, parts.data, options.strict);
    if (purpose.continues_training && state.find("current_model_state"))
      state["state_dict"] = State(state.at("current_model_state"));
    state.erase("current_model_state");
    if (DataShaped* shaped = ModuleAccess::data_shaped(parts.model))
      shaped->take_shapes(state.at("state_dict"), parts.context);
    if (!options.strict) check_some_weights_fit(state.at("state_dict"), parts.module());
    if (!options.strict && purpose.is_warm_start)
      leave_out_old_head(checkpoint, parts.module(), purpose.restores_data ? &parts.data : nullptr);
    restore_weights(checkpoint, parts.module(), options);
    if (purpose.restore.position) restore_data_module(checkpoint, parts.data, /*with_position=*/true);
  });
}

}  // namespace fulgur::detail
