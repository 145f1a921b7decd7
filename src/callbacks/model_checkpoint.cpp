#include <fulgur/callbacks/model_checkpoint.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include <ATen/ATen.h>
#include <torch/nn/module.h>

#include <fulgur/core/module_base.h>

#include "base/file.h"
#include "base/location.h"
#include "base/messages.h"
#include "callbacks/checkpoint_options.h"
#include "callbacks/ranking.h"
#include "checkpoint/limits.h"
#include "core/features.h"
#include "core/monitor.h"
#include "distributed/access.h"
#include "optim/score.h"
#include "runs/file_names.h"
#include "state/tree.h"

namespace fulgur {
namespace {

namespace fs = std::filesystem;
using detail::best_of;
using detail::is_within;
using detail::worst_of;

constexpr std::string_view model_checkpoint = "ModelCheckpoint";

/// Without epochs, what would be saved after each is saved after so many steps or seconds, whichever come first.
constexpr std::int64_t steps_between_saves = 1000;
constexpr double seconds_between_saves = 600;

bool is_counter(std::string_view key) { return key == "epoch" || key == "step"; }

/// Collective. Nothing unless the value describes the present weights.
std::optional<double> current_value(Context& context, std::string_view key) {
  if (context.metric_is_current(key)) return context.shared_metric(key);
  if (!is_counter(key)) return std::nullopt;
  return static_cast<double>(key == "epoch" ? context.current_epoch() : context.global_step());
}

std::string stem_for(Context& context, const ModelCheckpointOptions& options) {
  return detail::checkpoint_name(options.filename, options.auto_insert_metric_name,
                                 [&](std::string_view key) { return current_value(context, key); });
}

bool is_manual(Context& context) { return !dynamic_cast<ModuleBase&>(context.module()).automatic_optimization(); }

State score_tensor(double score) { return at::scalar_tensor(score, at::kDouble); }

}  // namespace

ModelCheckpoint::ModelCheckpoint(Options options) : options_(detail::resolved(std::move(options))) {}

std::optional<double> ModelCheckpoint::best_model_score() const {
  if (kept_.ranked.empty()) return std::nullopt;
  return best_of(kept_.ranked, mode_)->score;
}

CheckpointKeeper::Files ModelCheckpoint::files() const {
  return {.best = kept_.best,
          .depth = std::ranges::count(options_.filename, '/'),
          .dirpath = options_.dirpath,
          .keeps_last = options_.save_last,
          .monitor = options_.monitor,
          .saved = {.trained_only = options_.save_trained_only, .weights_only = options_.save_weights_only}};
}

void ModelCheckpoint::on_fit_start(Context& context, const Event&) {
  if (!is_left_out(detail::Feature::Checkpoints, context.options()))
    detail::check_can_save(context.module(), context.world_size(),
                           is_manual(context) || context.accumulate_grad_batches() > 1);
  if ((std::exchange(is_used_, true) && detail::starts_over(context)) || context.is_branch()) {
    kept_ = {.step = -1, .last_step = progress(context), .is_branch = context.is_branch()};
    is_due_ = waiting_for_value_ = has_validated_ = false;
    scored_at_ = -1;
  }
  clock_start_ = context.shared_time();
  seen_step_ = context.global_step();
  const fs::path folder = files().folder_in(context.log_dir());
  if (folder != kept_.folder) move_to(folder, is_within(context.ckpt_path(), folder));
  if (kept_.step < 0) kept_.step = progress(context);
  on_disk_ = kept_;
}

void ModelCheckpoint::on_train_start(Context& context, const Event&) {
  if (!kept_.ranked.empty() && !is_left_out(detail::Feature::Checkpoints, context.options())) check_ranking(context);
}

void ModelCheckpoint::on_train_batch_end(Context& context, const Event& event) {
  if (is_manual(context)) ++manual_batches_;
  const bool stands_in_for_epochs = !context.has_epochs() && options_.every_n_epochs > 0;
  const std::int64_t every = stands_in_for_epochs ? steps_between_saves : *options_.every_n_train_steps;
  std::optional<double> seconds = stands_in_for_epochs ? std::optional(seconds_between_saves) : std::nullopt;
  if (options_.train_time_interval) seconds = options_.train_time_interval->seconds();
  // With several optimizers, a batch may step over a multiple.
  const std::int64_t earlier_step = std::exchange(seen_step_, context.global_step());
  const bool time_is_up =
      seconds && kept_.step != progress(context) && context.shared_time() - clock_start_ >= *seconds;
  if (!time_is_up && (every == 0 || seen_step_ / every == earlier_step / every)) return;
  clock_start_ = context.shared_time();
  is_due_ = true;
  const bool values_may_follow = event.validation_follows || event.step.is_last_batch;
  if (!values_may_follow || has_current_values(context)) look(context, /*is_usual_place=*/false);
}

void ModelCheckpoint::on_validation_end(Context& context, const Event& event) {
  if (context.stage() != Stage::Fit || context.sanity_checking()) return;
  has_validated_ = true;
  const bool is_scored = !options_.monitor.empty() && context.metric_is_current(options_.monitor);
  if (is_scored) scored_at_ = progress(context);
  // Without epochs, any value may have been logged, and the monitored one may come later.
  if (!context.has_epochs()) {
    is_due_ = is_due_ || (is_scored && options_.every_n_epochs > 0);
    return look(context, /*is_usual_place=*/false);
  }
  const bool is_usual_place = !looks_at_epoch_end(context);
  scores_go_stale_ = scores_go_stale_ || event.weights_change_after_epoch;
  // By the epoch's end, the score would no longer be that of the weights.
  const bool is_last_chance = is_scored && scores_go_stale_;
  is_due_ = is_due_ || ((is_usual_place || is_last_chance) && epoch_is_due(context));
  look(context, is_usual_place);
}

void ModelCheckpoint::on_train_epoch_end(Context& context, const Event&) {
  // If a hook has changed what was scored, this has looked after the validation, or else does so from now on.
  const bool is_stale = scored_at_ == progress(context) && !context.metric_is_current(options_.monitor);
  if (is_stale && std::exchange(scores_go_stale_, true)) return;
  const bool is_usual_place = !context.has_epochs() || looks_at_epoch_end(context);
  is_due_ = is_due_ || (is_usual_place && epoch_is_due(context));
  look(context, is_usual_place && context.has_epochs());
}

void ModelCheckpoint::on_train_end(Context& context, const Event&) {
  if (is_left_out(detail::Feature::Checkpoints, context.options())) return;
  if (kept_.last_step != progress(context)) save_last(context);
  if (waiting_for_value_ && kept_.ranked.empty())
    detail::warn("{}: {:?} had no value for the weights at any save, so nothing was ranked. Validate more often.",
                 model_checkpoint, options_.monitor);
  if (options_.every_n_train_steps > 0 && context.global_step() == 0 && manual_batches_ > 0)
    detail::warn(
        "{}: every_n_train_steps counts optimizer steps, and there were none. Use every_n_epochs or "
        "train_time_interval.",
        model_checkpoint);
}

void ModelCheckpoint::on_exception(Context& context, const Event&) {
  if (context.stage() == Stage::Fit && is_used_) kept_ = on_disk_;
}

void ModelCheckpoint::move_to(const fs::path& folder, bool files_moved_too) {
  const auto follow = [&](std::string& path) {
    if (!path.empty()) path = detail::normalized(folder / fs::path(path).lexically_relative(kept_.folder));
  };
  if (files_moved_too) {
    for (Ranked& ranked : kept_.ranked) follow(ranked.path);
    follow(kept_.unranked);
    follow(kept_.best);
    follow(kept_.last);
  } else {
    if (!kept_.ranked.empty()) {
      detail::warn("{}: the folder is {:?} now, so the ranking starts anew. The files in {:?} stay.", model_checkpoint,
                   folder.string(), kept_.folder.string());
    }
    kept_.ranked.clear();
    kept_.last.clear();
    kept_.unranked.clear();
    kept_.is_abridged = false;
  }
  kept_.folder = folder;
}

// Since the ranking was saved, files may have been deleted, and save_top_k lowered.
void ModelCheckpoint::check_ranking(Context& context) {
  detail::Ranking& ranked = kept_.ranked;
  if (context.is_global_zero()) {
    const detail::CheckpointFinder::Folder folder{.path = kept_.folder, .depth = files().depth};
    if (kept_.is_abridged) ranked = detail::completed(ranked, folder, kept_.ranking_id, kept_.ever_ranked);
    std::erase_if(ranked, [&](const Ranked& one) { return !context.checkpoint_exists(one.path); });
    const std::int64_t surplus = options_.save_top_k > 0 ? std::ssize(ranked) - options_.save_top_k : 0;
    for (std::int64_t i = 0; i < surplus; ++i) ranked.erase(worst_of(ranked, mode_));
    if (surplus > 0)
      detail::warn("{}: {} of the files in {:?} are beyond the top {}. They stay, and are no longer ranked.",
                   model_checkpoint, surplus, kept_.folder.string(), options_.save_top_k);
  }
  ranked = detail::from_rank_zero(context.group(), "checking a ranking", ranked);
  kept_.is_abridged = false;
  kept_.best = ranked.empty() ? "" : best_of(ranked, mode_)->path;
  on_disk_ = kept_;
}

bool ModelCheckpoint::looks_at_epoch_end(Context& context) const {
  return options_.save_on_train_epoch_end.value_or(!context.has_validation() ||
                                                   detail::monitors_at_epoch_end(context.options()));
}

bool ModelCheckpoint::epoch_is_due(const Context& context) const {
  return options_.every_n_epochs > 0 && (context.current_epoch() + 1) % *options_.every_n_epochs == 0;
}

bool ModelCheckpoint::has_current_values(Context& context) const {
  bool has_all = options_.monitor.empty() || current_value(context, options_.monitor);
  detail::checkpoint_name(options_.filename, false, [&](std::string_view key) {
    has_all = has_all && current_value(context, key);
    return 0.0;
  });
  return has_all;
}

std::optional<double> ModelCheckpoint::current_score(Context& context, bool must_exist) const {
  const std::optional<double> score = current_value(context, options_.monitor);
  if (!score && must_exist) detail::monitored_value(context, model_checkpoint, options_.monitor, /*strict=*/true);
  return score;
}

void ModelCheckpoint::look(Context& context, bool is_usual_place) {
  const bool is_due = std::exchange(is_due_, false) && kept_.step != progress(context);
  if ((!is_due && !waiting_for_value_) || is_left_out(detail::Feature::Checkpoints, context.options())) return;
  if (options_.save_top_k != 0 && options_.monitor.empty()) {
    save_newest(context);
  } else if (options_.save_top_k != 0) {
    const auto score = current_score(context, is_usual_place && (has_validated_ || !context.has_validation()));
    waiting_for_value_ = !score;
    if (score) rank(context, *score);
    if (!score && is_due && options_.save_top_k < 0) save_unranked(context);
  }
  // The last file has the newest ranking too.
  if (is_due || !waiting_for_value_) save_last(context);
}

bool ModelCheckpoint::finds_sound_weights(Context& context) {
  if (context.weights_are_sound()) return true;
  if (!std::exchange(has_warned_of_nan_, true))
    detail::warn("{}: the weights have NaN or infinity at step {}, so the checkpoints before them stay.",
                 model_checkpoint, context.global_step());
  return false;
}

void ModelCheckpoint::rank(Context& context, double score) {
  if (!options_.mode) mode_ = context.better_direction(options_.monitor);
  const bool is_full = options_.save_top_k > 0 && std::ssize(kept_.ranked) >= options_.save_top_k;
  if (std::isnan(score) || !finds_sound_weights(context)) {
    if (!std::exchange(has_warned_of_nan_, true))
      detail::warn("{}: {} is NaN at step {}, so that is not ranked.", model_checkpoint, options_.monitor,
                   context.global_step());
    if (!is_full) save_unranked(context);
    return;
  }
  std::string dropped;
  if (is_full) {
    const auto worst = worst_of(kept_.ranked, mode_);
    if (!detail::is_better(score, worst->score, mode_)) {
      if (options_.verbose)
        detail::inform("{}: {} is {:.5g}, which is not in the top {}.", model_checkpoint, options_.monitor, score,
                       options_.save_top_k);
      return;
    }
    dropped = worst->path;
  }
  if (kept_.ranked.empty()) kept_.ranking_id = std::chrono::system_clock::now().time_since_epoch().count();
  const std::string path = free_path(context, stem_for(context, options_), dropped.empty() ? kept_.unranked : dropped);
  std::erase_if(kept_.ranked, [&](const Ranked& ranked) { return ranked.path == dropped || ranked.path == path; });
  kept_.ranked.push_back({path, score});
  ++kept_.ever_ranked;
  kept_.best = best_of(kept_.ranked, mode_)->path;
  request(context, path, {dropped, std::exchange(kept_.unranked, {})});
}

void ModelCheckpoint::save_newest(Context& context) {
  if (!finds_sound_weights(context)) return save_unranked(context);
  const std::string previous = options_.save_top_k == 1 ? kept_.best : "";
  kept_.best = free_path(context, stem_for(context, options_), kept_.best);
  request(context, kept_.best, {previous, std::exchange(kept_.unranked, {})});
}

void ModelCheckpoint::save_unranked(Context& context) {
  if (!keeps_unranked()) return;
  const std::string path = free_path(context, stem_for(context, options_), kept_.unranked);
  // Without a version counter, the name may be that of a better file.
  if (path == kept_.best || path == kept_.last || std::ranges::count(kept_.ranked, path, &Ranked::path) > 0) return;
  request(context, path, {options_.save_top_k < 0 ? "" : std::exchange(kept_.unranked, path)});
}

void ModelCheckpoint::save_last(Context& context) {
  if (!options_.save_last || !finds_sound_weights(context)) return;
  const std::string previous = std::exchange(kept_.last, free_path(context, "last", kept_.last));
  kept_.last_step = progress(context);
  request(context, kept_.last, {previous});
}

// It leaves the counters alone, since a resumed run must save whatever an undisturbed one would.
fs::path ModelCheckpoint::request_last(Context& context) {
  kept_.last = free_path(context, "last", kept_.last);
  context.request_collective_checkpoint({.on_saved = [this, kept = kept_] { on_disk_ = kept; },
                                         .path = kept_.last,
                                         .trained_only = options_.save_trained_only,
                                         .weights_only = options_.save_weights_only});
  return kept_.last;
}

std::string ModelCheckpoint::free_path(Context& context, const std::string& stem, const std::string& reusable) const {
  const bool may_overwrite = !options_.enable_version_counter && !kept_.is_branch;
  return may_overwrite ? detail::versioned_name(kept_.folder, stem, 0)
                       : detail::free_name(context, kept_.folder, stem, reusable);
}

void ModelCheckpoint::request(Context& context, const std::string& path, std::vector<std::string> replaced) {
  kept_.step = progress(context);
  if (options_.verbose) detail::inform("{}: saving {:?}.", model_checkpoint, path);
  // The names may have come out of a checkpoint, so nothing else is ever deleted.
  std::erase_if(replaced,
                [&](const std::string& file) { return !is_within(file, kept_.folder) || !file.ends_with(".ckpt"); });
  context.request_collective_checkpoint({.on_saved = [this, kept = kept_]() mutable { on_disk_ = std::move(kept); },
                                         .path = path,
                                         .replaces = {replaced.begin(), replaced.end()},
                                         .trained_only = options_.save_trained_only,
                                         .weights_only = options_.save_weights_only});
}

// The key and the entries are Lightning's, so that each resumes the other's ranking.
std::string ModelCheckpoint::state_key() const {
  const auto& interval = options_.train_time_interval;
  return detail::text(
      "ModelCheckpoint{{'monitor': {}, 'mode': '{}', 'every_n_train_steps': {}, 'every_n_epochs': {}, "
      "'train_time_interval': {}}}",
      options_.monitor.empty() ? "None" : detail::text("'{}'", options_.monitor),
      options_.mode == Mode::Max ? "max" : "min", *options_.every_n_train_steps, *options_.every_n_epochs,
      interval ? detail::text("datetime.timedelta(seconds={})", interval->seconds()) : "None");
}

State ModelCheckpoint::state_dict() const {
  const bool files_tell = kept_.ranking_id != 0 && !options_.save_weights_only;
  const detail::Ranking listed = files_tell ? detail::abridged(kept_.ranked, mode_) : kept_.ranked;
  State::Dict ranked;
  for (const auto& [path, score] : listed) ranked.emplace_back(path, score_tensor(score));
  const Ranked worst = listed.empty() ? Ranked{"", detail::worst_score(mode_)} : *worst_of(listed, mode_);
  State state = State::Dict{{"best_model_score", ranked.empty() ? State() : score_tensor(*best_model_score())},
                            {"best_model_path", kept_.best},
                            {"dirpath", kept_.folder.string()},
                            {"best_k_models", ranked},
                            {"kth_best_model_path", worst.path},
                            {"kth_value", score_tensor(worst.score)},
                            {"last_model_path", kept_.last},
                            {"unranked_path", kept_.unranked},
                            {"is_abridged", kept_.is_abridged || ranked.size() < kept_.ranked.size()},
                            {"is_branch", kept_.is_branch},
                            {"saved_step", kept_.step},
                            {"last_model_step", kept_.last_step},
                            {"manual_batches", manual_batches_},
                            {"is_due", is_due_},
                            {"waiting_for_value", waiting_for_value_},
                            {"has_validated", has_validated_},
                            {"mode", State::of(mode_)},
                            {"scored_at", scored_at_},
                            {"scores_go_stale", scores_go_stale_}};
  if (files_tell && !ranked.empty()) {
    const auto& [path, score] = kept_.ranked.back();
    state["newest_ranked"] = encode(
        detail::OwnEntry{kept_.ranking_id, kept_.ever_ranked, fs::path(path).lexically_relative(kept_.folder), score});
  }
  return state;
}

void ModelCheckpoint::load_state_dict(const State& state) {
  const auto own = [&]<class T>(std::string_view key, const T& otherwise) {
    return state.find(key) ? state.at(key).as<T>() : otherwise;
  };
  const auto newest =
      state.find("newest_ranked") ? detail::decode_own_entry(state.at("newest_ranked")) : detail::OwnEntry();
  kept_ = {.folder = state.at("dirpath").as<std::optional<fs::path>>().value_or(""),
           .best = state.at("best_model_path").as<std::string>(),
           .last = own("last_model_path", std::string()),
           .unranked = own("unranked_path", std::string()),
           .step = own("saved_step", std::int64_t{-1}),
           .last_step = own("last_model_step", std::int64_t{0}),
           .ranking_id = newest.ranking_id,
           .ever_ranked = newest.number,
           .is_abridged = own("is_abridged", false),
           .is_branch = own("is_branch", false)};
  for (const auto& [path, score] : state.at("best_k_models").entries())
    kept_.ranked.push_back({detail::key_text(path), score.as<double>()});
  manual_batches_ = own("manual_batches", std::int64_t{0});
  is_due_ = own("is_due", false);
  waiting_for_value_ = own("waiting_for_value", false);
  has_validated_ = own("has_validated", false);
  mode_ = options_.mode.value_or(own("mode", Mode::Min));
  scored_at_ = own("scored_at", std::int64_t{-1});
  scores_go_stale_ = own("scores_go_stale", false);
  is_used_ = false;
}

}  // namespace fulgur
