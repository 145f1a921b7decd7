#include <fulgur/callbacks/model_checkpoint.h>

#include <algorithm>
#include <cmath>

#include <ATen/ATen.h>

#include "base/file.h"
#include "base/messages.h"
#include "base/score.h"
#include "callbacks/checkpoint_name.h"
#include "core/monitor.h"
#include "distributed/access.h"
#include "state/tree.h"
#include "storage/storage.h"

namespace fulgur {
namespace {

namespace fs = std::filesystem;
using detail::is_within;
using Ranked = ModelCheckpoint::Ranked;

constexpr std::string_view model_checkpoint = "ModelCheckpoint";

/// Among equal scores, the oldest is both the best and the worst.
auto best_of(const std::vector<Ranked>& ranked, Mode mode) {
  return std::ranges::min_element(
      ranked, [mode](double a, double b) { return detail::is_better(a, b, mode); }, &Ranked::score);
}

auto worst_of(const std::vector<Ranked>& ranked, Mode mode) {
  return best_of(ranked, mode == Mode::Min ? Mode::Max : Mode::Min);
}

std::string stem_for(Context& context, const ModelCheckpointOptions& options) {
  return detail::checkpoint_name(options.filename, options.auto_insert_metric_name, [&](std::string_view key) {
    const std::optional<double> logged = context.shared_metric(key);
    if (logged || (key != "epoch" && key != "step")) return logged;
    return std::optional(static_cast<double>(key == "epoch" ? context.current_epoch() : context.global_step()));
  });
}

State score_tensor(double score) { return at::scalar_tensor(score, at::kDouble); }

}  // namespace

ModelCheckpoint::ModelCheckpoint(Options options) : options_(std::move(options)) {
  if (!options_.every_n_epochs && !options_.every_n_train_steps && !options_.train_time_interval)
    options_.every_n_epochs = 1;
  options_.every_n_epochs = options_.every_n_epochs.value_or(0);
  options_.every_n_train_steps = options_.every_n_train_steps.value_or(0);
  if (options_.filename.empty()) options_.filename = Options().filename;
  if (!options_.dirpath.empty()) options_.dirpath = detail::resolve(options_.dirpath / "").parent_path();

  detail::require_at_least(model_checkpoint, "every_n_epochs", *options_.every_n_epochs, 0);
  detail::require_at_least(model_checkpoint, "every_n_train_steps", *options_.every_n_train_steps, 0);
  detail::require_at_least(model_checkpoint, "save_top_k", options_.save_top_k, -1);
  const std::array triggers{options_.every_n_epochs > 0, options_.every_n_train_steps > 0,
                            options_.train_time_interval.has_value()};
  detail::require(std::ranges::count(triggers, true) <= 1,
                  "{}: more than one of every_n_epochs, every_n_train_steps and train_time_interval is set. Add a "
                  "callback for each.",
                  model_checkpoint);
  detail::require(
      options_.save_top_k <= 1 || !options_.monitor.empty(),
      "{}: save_top_k is {}, but there is nothing to rank by. Set monitor; \"step\" with Mode::Max keeps the newest.",
      model_checkpoint, options_.save_top_k);
  detail::checkpoint_name(options_.filename, true, [](std::string_view) { return 0.5; });
}

std::optional<double> ModelCheckpoint::best_model_score() const {
  if (kept_.ranked.empty()) return std::nullopt;
  return best_of(kept_.ranked, options_.mode)->score;
}

void ModelCheckpoint::on_fit_start(Context& context, const Event&) {
  clock_start_ = context.shared_time();
  const fs::path folder = folder_for(context);
  if (folder != kept_.folder) move_to(folder, is_within(context.ckpt_path(), folder));
  if (kept_.step < 0) kept_.step = context.global_step();
  on_disk_ = kept_;
}

void ModelCheckpoint::on_train_batch_end(Context& context, const Event& event) {
  const std::int64_t every = *options_.every_n_train_steps;
  const bool time_is_up =
      options_.train_time_interval && context.shared_time() - clock_start_ >= options_.train_time_interval->seconds();
  const bool is_due = time_is_up || (every > 0 && context.global_step() % every == 0);
  if (!is_due || !may_save(context)) return;
  clock_start_ = context.shared_time();
  if (!options_.monitor.empty() && options_.monitor != "step" && options_.monitor != "epoch") {
    const bool validation_follows =
        event.step.is_last_batch && context.has_validation() && !looks_at_epoch_end(context) &&
        (context.current_epoch() + 1) % context.options().check_val_every_n_epoch.value_or(1) == 0;
    if (validation_follows || !context.shared_metric(options_.monitor)) {
      waiting_for_value_ = true;
      return;
    }
  }
  look(context);
}

void ModelCheckpoint::on_validation_end(Context& context, const Event&) {
  if (context.stage() != Stage::Fit || context.sanity_checking()) return;
  has_validated_ = true;
  if (!looks_at_epoch_end(context) && may_save(context) && (waiting_for_value_ || epoch_is_due(context))) look(context);
}

void ModelCheckpoint::on_train_epoch_end(Context& context, const Event&) {
  if (looks_at_epoch_end(context) && may_save(context) && (waiting_for_value_ || epoch_is_due(context))) look(context);
}

void ModelCheckpoint::on_train_end(Context& context, const Event&) {
  if (context.options().fast_dev_run == 0 && kept_.last_step != context.global_step()) save_last(context);
}

void ModelCheckpoint::on_exception(Context& context, const Event&) {
  if (context.stage() == Stage::Fit) kept_ = on_disk_;
}

fs::path ModelCheckpoint::folder_for(Context& context) const {
  return options_.dirpath.empty() ? (context.log_dir() / "checkpoints").lexically_normal() : options_.dirpath;
}

void ModelCheckpoint::move_to(const fs::path& folder, bool files_moved_too) {
  const auto follow = [&](std::string& path) {
    if (!path.empty()) path = (folder / fs::path(path).lexically_relative(kept_.folder)).lexically_normal();
  };
  if (files_moved_too) {
    for (Ranked& ranked : kept_.ranked) follow(ranked.path);
    follow(kept_.best);
    follow(kept_.last);
  } else {
    if (!kept_.ranked.empty()) {
      detail::warn("{}: the folder is {:?} now, so the ranking starts anew. The files in {:?} stay.", model_checkpoint,
                   folder.string(), kept_.folder.string());
    }
    kept_.ranked.clear();
    kept_.last.clear();
  }
  kept_.folder = folder;
}

bool ModelCheckpoint::may_save(const Context& context) const {
  return context.options().fast_dev_run == 0 && kept_.step != context.global_step();
}

bool ModelCheckpoint::looks_at_epoch_end(Context& context) const {
  return options_.save_on_train_epoch_end.value_or(!context.has_validation() ||
                                                   detail::monitors_at_epoch_end(context.options()));
}

bool ModelCheckpoint::epoch_is_due(const Context& context) const {
  return options_.every_n_epochs > 0 && (context.current_epoch() + 1) % *options_.every_n_epochs == 0;
}

void ModelCheckpoint::look(Context& context) {
  waiting_for_value_ = false;
  const std::string& key = options_.monitor;
  if (options_.save_top_k != 0 && key.empty()) {
    save_newest(context);
  } else if (options_.save_top_k != 0) {
    const bool is_counter = key == "step" || key == "epoch";
    const bool is_overdue = has_validated_ || !context.has_validation();
    const auto score = detail::monitored_value(context, model_checkpoint, key, is_overdue && !is_counter);
    const auto counter = static_cast<double>(key == "step" ? context.global_step() : context.current_epoch());
    if (score || is_counter) rank(context, score.value_or(counter));
  }
  save_last(context);
}

void ModelCheckpoint::rank(Context& context, double score) {
  if (std::isnan(score)) score = detail::worst_score(options_.mode);
  std::string dropped;
  if (options_.save_top_k > 0 && std::ssize(kept_.ranked) >= options_.save_top_k) {
    const auto worst = worst_of(kept_.ranked, options_.mode);
    if (!detail::is_better(score, worst->score, options_.mode)) {
      if (options_.verbose)
        detail::inform("{}: {} is {:.5g}, which is not in the top {}.", model_checkpoint, options_.monitor, score,
                       options_.save_top_k);
      return;
    }
    dropped = worst->path;
  }
  const std::string path = free_path(context, stem_for(context, options_), dropped);
  std::erase_if(kept_.ranked, [&](const Ranked& ranked) { return ranked.path == dropped || ranked.path == path; });
  kept_.ranked.push_back({path, score});
  kept_.best = best_of(kept_.ranked, options_.mode)->path;
  request(context, path, dropped);
}

void ModelCheckpoint::save_newest(Context& context) {
  const std::string previous = options_.save_top_k == 1 ? kept_.best : "";
  kept_.best = free_path(context, stem_for(context, options_), kept_.best);
  request(context, kept_.best, previous);
}

void ModelCheckpoint::save_last(Context& context) {
  if (!options_.save_last) return;
  const std::string previous = std::exchange(kept_.last, free_path(context, "last", kept_.last));
  kept_.last_step = context.global_step();
  request(context, kept_.last, previous);
}

// It leaves the counters alone, since the resumed run must save whatever an undisturbed one would.
fs::path ModelCheckpoint::save_for_signal(Context& context) {
  fs::path path = folder_for(context) / "interrupted.ckpt";
  if (options_.save_last && !options_.save_weights_only) path = kept_.last = free_path(context, "last", kept_.last);
  context.request_collective_checkpoint({.on_saved = [this, kept = kept_] { on_disk_ = kept; }, .path = path});
  return path;
}

std::string ModelCheckpoint::free_path(Context& context, const std::string& stem, const std::string& reusable) const {
  fs::path path;
  for (int version = 0; context.is_global_zero(); ++version) {
    const std::string suffix = version == 0 ? "" : detail::text("-v{}", version);
    path = (kept_.folder / (stem + suffix + ".ckpt")).lexically_normal();
    if (!options_.enable_version_counter || path == reusable || !context.checkpoint_exists(path)) break;
  }
  return detail::from_rank_zero(context.group(), "naming a checkpoint", path);
}

void ModelCheckpoint::request(Context& context, const std::string& path, const std::string& replaced) {
  kept_.step = context.global_step();
  if (options_.verbose) detail::inform("{}: saving {:?}.", model_checkpoint, path);
  // The names may have come out of a checkpoint, so nothing else is ever deleted.
  const bool is_ours = is_within(replaced, kept_.folder) && replaced.ends_with(".ckpt");
  context.request_collective_checkpoint(
      {.on_saved = [this, kept = kept_] { on_disk_ = kept; },
       .path = path,
       .replaces = is_ours ? std::vector<fs::path>{replaced} : std::vector<fs::path>(),
       .weights_only = options_.save_weights_only});
}

// The key and the entries are Lightning's, so that each resumes the other's ranking.
std::string ModelCheckpoint::state_key() const {
  const auto& interval = options_.train_time_interval;
  return detail::text(
      "ModelCheckpoint{{'monitor': {}, 'mode': '{}', 'every_n_train_steps': {}, 'every_n_epochs': {}, "
      "'train_time_interval': {}}}",
      options_.monitor.empty() ? "None" : detail::text("'{}'", options_.monitor),
      options_.mode == Mode::Min ? "min" : "max", *options_.every_n_train_steps, *options_.every_n_epochs,
      interval ? detail::text("datetime.timedelta(seconds={})", interval->seconds()) : "None");
}

State ModelCheckpoint::state_dict() const {
  State::Dict ranked;
  for (const auto& [path, score] : kept_.ranked) ranked.emplace_back(path, score_tensor(score));
  const Ranked worst =
      ranked.empty() ? Ranked{"", detail::worst_score(options_.mode)} : *worst_of(kept_.ranked, options_.mode);
  return State::Dict{{"best_model_score", ranked.empty() ? State() : score_tensor(*best_model_score())},
                     {"best_model_path", kept_.best},
                     {"dirpath", kept_.folder.string()},
                     {"best_k_models", ranked},
                     {"kth_best_model_path", worst.path},
                     {"kth_value", score_tensor(worst.score)},
                     {"last_model_path", kept_.last},
                     {"saved_step", kept_.step},
                     {"last_model_step", kept_.last_step},
                     {"waiting_for_value", waiting_for_value_},
                     {"has_validated", has_validated_}};
}

void ModelCheckpoint::load_state_dict(const State& state) {
  const auto own = [&]<class T>(std::string_view key, const T& in_lightnings) {
    return state.find(key) ? state.at(key).as<T>() : in_lightnings;
  };
  kept_ = {.folder = state.at("dirpath").as<std::optional<fs::path>>().value_or(""),
           .best = state.at("best_model_path").as<std::string>(),
           .last = own("last_model_path", std::string()),
           .step = own("saved_step", std::int64_t{-1}),
           .last_step = own("last_model_step", std::int64_t{0})};
  for (const auto& [path, score] : state.at("best_k_models").entries())
    kept_.ranked.push_back({detail::key_text(path), score.as<double>()});
  waiting_for_value_ = own("waiting_for_value", false);
  has_validated_ = own("has_validated", false);
}

}  // namespace fulgur
