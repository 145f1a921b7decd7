#include "cli/run_config.h"

#include <algorithm>
#include <array>
#include <random>

#include <fulgur/device/seed.h>

#include "base/messages.h"
#include "cli/errors.h"
#include "cli/other_keys.h"
#include "cli/saved_run.h"
#include "config/json.h"
#include "config/yaml.h"
#include "core/features.h"
#include "runs/search.h"
#include "storage/storage.h"
#include "trainer/trainer_impl.h"

namespace fulgur::detail {
namespace {

/// Later ones win.
constexpr std::array path_keys{"weights_path", "ckpt_path"};

std::filesystem::path path_in(const Value& config, std::string_view key) {
  const auto* path = config.find(key)->get_if<std::string>();
  return path ? *path : "";
}

bool needs_search(const std::filesystem::path& path) { return is_search_word(path) || is_run_folder(path); }

/// What is known of the experiment before model and data module exist: any text among their options may name a file.
/// A model that the user's layers don't name is the checkpoint's.
Experiment named_files(const Value& config, std::span<const Layer> given, std::string_view section) {
  using enum Ingredient::Kind;
  Experiment files;
  for (const std::string_view owner : {"model", "data"}) {
    for (const auto& [key, value] : *config.find(owner)->get_if<Value::Dict>()) {
      const std::string role = text("{}.{}", owner, key);
      const auto* name = value.get_if<std::string>();
      if (name != nullptr && !name->empty() && (owner == "data" || sets(given, role, section)))
        files.push_back(Ingredient::named(role, *name, owner == "model" ? Model : Data));
    }
  }
  return files;
}

/// As in " --model.hidden 16".
std::string flags_that_differ(const Value& config, const Value& other, const std::string& route) {
  const auto* entries = config.get_if<Value::Dict>();
  if (const Value* chosen = config.find("class_path");
      chosen && (!other.find("class_path") || *other.find("class_path") != *chosen))
    return text(" --{} {}", route, to_json(*chosen));
  if (!entries || !other.get_if<Value::Dict>()) return config == other ? "" : text(" --{} {}", route, to_json(config));
  std::string flags;
  for (const auto& [key, value] : *entries)
    flags += flags_that_differ(value, other.find(key) ? *other.find(key) : Value(),
                               route.empty() ? key : text("{}.{}", route, key));
  return flags;
}

}  // namespace

RunConfig::RunConfig(const Schema& schema, Layer defaults, std::vector<Layer> given,
                     std::vector<std::string> subcommands, bool name_the_data)
    : schema_(schema),
      defaults_(std::move(defaults)),
      given_(std::move(given)),
      subcommands_(std::move(subcommands)),
      names_the_data_(name_the_data) {
  blaming_config([&] {
    std::ranges::for_each(given_, translate_other_keys);
    values_ = resolved(section());
    check_sections_agree();
  });
  for (const char* key : path_keys) take_defaults_from_file(key);
  if (path_in(values_, "ckpt_path").empty()) stop_awaiting_checkpoint();
}

std::vector<Layer> RunConfig::layers() const {
  std::vector<Layer> all{defaults_};
  for (const auto& [file, values] : saved_)
    all.push_back({.document = {.value = values.as<Value>()}, .origin = file.string()});
  all.insert(all.end(), given_.begin(), given_.end());
  return all;
}

Value RunConfig::resolved(std::string_view section) const {
  std::vector<Layer> all = layers();
  const auto merged = [&] { return resolve(schema_.root(), all, subcommand_names(), section); };
  try {
    return blaming_config(merged);
  } catch (const ConfigMistake&) {
    if (!awaits_checkpoint_) throw;
    // A flag such as --optimizer.lr may be for a class that only the checkpoint names.
    std::erase_if(all, [](const Layer& layer) {
      return layer.route.starts_with("optimizer.") || layer.route.starts_with("lr_scheduler.");
    });
    return blaming_config(merged);
  }
}

void RunConfig::stop_awaiting_checkpoint() {
  awaits_checkpoint_ = false;
  resolved(section());
}

// One Trainer, model and data module serve all subcommands.
void RunConfig::check_sections_agree() const {
  for (std::size_t i = 1; i < subcommands_.size(); ++i) {
    const Value other = resolved(subcommands_[i]);
    for (const char* key : {"data", "model", "seed_everything", "trainer"}) {
      require(*other.find(key) == at(key),
              "the config has another {} for {} than for {}. Make them the same, or run the two by themselves.", key,
              subcommands_[i], section());
    }
  }
}

std::optional<RestoreOptions> RunConfig::restore_from(std::string_view key) const {
  if (key != "ckpt_path" || (!section().empty() && section() != "fit")) return std::nullopt;
  return read_options<RestoreOptions>(at("restore"));
}

State RunConfig::defaults_in(const Checkpoint& checkpoint, std::string_view key) const {
  Value config = config_of(checkpoint, *find_part(schema_.root(), "model"), restore_from(key));
  if (names_the_data_ && !section().empty() && std::ranges::count(subcommands_, "fit") == 0)
    entry(config, "data") = data_options_of(checkpoint, *find_part(schema_.root(), "data"));
  return config;
}

void RunConfig::take_defaults(SavedDefaults saved) {
  const Value asked = at("seed_everything");
  const State* seed = saved_.emplace_back(std::move(saved)).values.find("seed_everything");
  values_ = resolved(section());
  if (asked.get_if<bool>()) entry(values_, "seed_everything") = asked == true && seed ? seed->as<Value>() : asked;
}

void RunConfig::take_defaults_from_file(std::string_view key) {
  const std::filesystem::path path = path_in(values_, key);
  if (path.empty() || is_search_word(path)) return;
  for (const Layer& layer : given_) check_saved_start(layer, path);
  if (storage_of(path).is_file(path))
    take_defaults({path, defaults_in(Checkpoint::read_weights(path, Contents::WithoutTensors), key)});
}

// Another node may have had no file at such a path, or another one.
void RunConfig::take_defaults_of_rank_zero(const Group& group) {
  const std::vector<SavedDefaults> chosen = group.broadcast(std::exchange(saved_, {}));
  values_ = resolved(section());
  for (const SavedDefaults& saved : chosen) take_defaults(saved);
}

void RunConfig::take_defaults_from_search(Trainer& trainer, const Group& group) {
  TrainerState& state = TrainerImpl::of(trainer).state;
  state.run_config = run_config_among(given_);
  state.experiment = named_files(values_, given_, section());
  std::ranges::copy(state.hosts_files, std::back_inserter(state.experiment));
  if (const auto base = path_in(values_, "weights_path"); !base.empty() && restore_from("ckpt_path"))
    state.experiment.push_back(Ingredient::named("weights_path", base, Ingredient::Kind::Base));

  for (const char* key : path_keys) {
    const std::filesystem::path wanted = path_in(values_, key);
    if (wanted.empty() || (is_search_word(wanted) && is_left_out(Feature::Checkpoints, trainer.options()))) continue;
    const bool resumes = restore_from(key).has_value();
    // A program's own data module may turn out not to depend on a file that its options name.
    const bool knows_all_files = names_the_data_ || !state.hosts_files.empty();
    const CheckpointFinder::Query query{.to_resume = resumes,
                                        .contents = Contents::WithoutTensors,
                                        .names_whole_experiment = resumes && knows_all_files};
    const auto found = group.rank() == 0 && needs_search(wanted) ? Search(state, wanted, query).run() : std::nullopt;
    const SavedDefaults saved =
        group.broadcast(found ? SavedDefaults{found->path(), defaults_in(*found, key)} : SavedDefaults());
    if (saved.file.empty()) continue;
    const Value before = variables().to_store(values_);
    take_defaults(saved);
    // A user who has named no run is told what it changes. To evaluate, a ready-made program needs all of that anyway.
    if (!is_search_word(wanted) || (names_the_data_ && std::ranges::count(subcommands_, "fit") == 0)) continue;
    const std::string flags = flags_that_differ(variables().to_store(values_), before, "");
    if (!flags.empty()) inform("the run of {:?} had{}, and so has this one.", saved.file.string(), flags);
  }
}

void RunConfig::add_callbacks_and_loggers(Trainer& trainer) const {
  blaming_config([&] { schema_.add_callbacks_and_loggers(values_, trainer); });
  TrainerImpl::of(trainer).apply_additions();
}

void RunConfig::seed(const Group& group) const {
  const Value& asked = at("seed_everything");
  if (const auto* number = asked.get_if<std::int64_t>()) return seed_everything(*number);
  if (asked == true) seed_everything(group.broadcast<std::int64_t>(std::random_device()()));
}

void RunConfig::set_up(Trainer& trainer) {
  TrainerState& state = TrainerImpl::of(trainer).state;
  const Group group = trainer.group();
  if (group.size() > 1) take_defaults_of_rank_zero(group);
  // Callbacks may draw when they are made, and only they can tell where the checkpoint with the seed is.
  seed(group);
  const Value first_seed = at("seed_everything");
  trainer.add<ConfigSaver>(values_, state, names_the_data_);
  add_callbacks_and_loggers(trainer);
  take_defaults_from_search(trainer, group);
  stop_awaiting_checkpoint();
  if (at("seed_everything") != first_seed) seed(group);
  state.variables = variables();

  if (section() == "fit" || std::ranges::count(subcommands_, "fit") == 0) return;
  const Value of_fit = resolved("fit");
  for (const char* key : {"lr_scheduler", "optimizer"}) entry(values_, key) = *of_fit.find(key);
}

Optimize RunConfig::optimize() const {
  return blaming_config([&] { return schema_.optimize(values_); });
}

FitOptions RunConfig::files_for(std::string_view subcommand, Trainer& trainer) const {
  const Value config = resolved(subcommand);
  FitOptions files{.ckpt_path = path_in(config, "ckpt_path"),
                   .restore = read_options<RestoreOptions>(*config.find("restore")),
                   .strict = *config.find("strict") == true,
                   .weights_path = path_in(config, "weights_path")};
  read_option(*config.find("weights_rename"), files.weights_rename);
  const bool follows_fit = std::ranges::find(subcommands_, "fit") < std::ranges::find(subcommands_, subcommand);
  if (!follows_fit || (!files.ckpt_path.empty() && files.ckpt_path != path_in(resolved("fit"), "ckpt_path")))
    return files;
  const std::filesystem::path best = CheckpointPaths(TrainerImpl::of(trainer).state).known_best();
  if (best.empty() && !is_left_out(Feature::Checkpoints, trainer.options()))
    warn("fit has no best checkpoint, so {} has the weights as fit has left them.", subcommand);
  return {.ckpt_path = best};
}

std::string RunConfig::preview() {
  if (std::ranges::any_of(path_keys, [&](const char* key) { return needs_search(path_in(values_, key)); })) {
    Trainer trainer = blaming_config([&] { return Trainer(trainer_options()); });
    add_callbacks_and_loggers(trainer);
    take_defaults_from_search(trainer, {});
  }
  stop_awaiting_checkpoint();
  return to_yaml(variables().to_store(values_));
}

}  // namespace fulgur::detail
