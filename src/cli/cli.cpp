#include <fulgur/cli/cli.h>

#include <algorithm>
#include <iostream>
#include <random>

#include <fulgur/device/seed.h>
#include <fulgur/launch/interrupted.h>

#include "base/messages.h"
#include "cli/other_keys.h"
#include "cli/saved_run.h"
#include "cli/schema.h"
#include "config/command_line.h"
#include "config/help.h"
#include "config/interpolation.h"
#include "config/json.h"
#include "config/yaml.h"
#include "runs/search.h"
#include "storage/storage.h"
#include "trainer/trainer_impl.h"

namespace fulgur::detail {
namespace {

constexpr int failure = 1;
constexpr int usage_error = 2;

constexpr std::string_view usage = R"(
Subcommands:
  fit       Train the model
  validate  Run it over the validation data
  test      Run it over the test data
  predict   Run it over the prediction data, for a callback to store

Several run one after the other. In `fit test`, the test has the best checkpoint of the fit.

Options, of which later ones win:
  -h, --help         Show this
  -c, --config FILE  Read options from a YAML file, or with - from standard input
  --print_config     Show the config that the run would have, as YAML

)";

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

/// One run of the program, from its arguments to its Trainer.
class Command {
 public:
  Command(const Program& program, const CliOptions& options)
      : program_(program), options_(options), schema_(program, options.classes) {}

  /// What an exception means at this point.
  int exit_code_of_error() const { return exit_code_of_error_; }

  void run(const std::string& name, std::span<const std::string> arguments) {
    layers_.push_back({.document = parse_yaml(options_.defaults, "defaults"), .origin = "defaults"});
    resolved();  // A mistake in these is the program's, not its user's.
    exit_code_of_error_ = usage_error;
    line_ = parse_command_line(schema_.root(), subcommand_names(), arguments);
    if (line_.action == CommandLine::Action::Help) return print(help(name));
    for (Layer& layer : line_.layers) translate_other_keys(layer);
    layers_.insert(layers_.end(), line_.layers.begin(), line_.layers.end());
    awaits_checkpoint_ = true;
    config_ = resolved();
    check_sections_agree();
    for (const char* key : path_keys) take_defaults_from_file(key);
    const bool searches =
        std::ranges::any_of(path_keys, [&](const char* key) { return needs_search(path_in(config_, key)); });
    const bool only_prints = line_.action == CommandLine::Action::PrintConfig && !searches;
    if (only_prints || path_in(config_, "ckpt_path").empty()) stop_awaiting_checkpoint();
    if (only_prints) return print(to_yaml(variables().to_store(config_)));
    Trainer trainer(Schema::trainer_options(config_));
    if (line_.action == CommandLine::Action::Run) return invoke(trainer);
    schema_.add_callbacks_and_loggers(config_, trainer);
    take_defaults_from_search(trainer, {});
    print(to_yaml(variables().to_store(config_)));
  }

 private:
  struct FileDefaults {
    std::filesystem::path file;
    State saved;
  };

  /// Later ones win.
  static constexpr std::array path_keys{"weights_path", "ckpt_path"};

  std::string section(std::size_t subcommand = 0) const {
    return line_.subcommands.empty() ? "" : line_.subcommands.at(subcommand);
  }

  Value resolved(std::size_t subcommand = 0) const try {
    return resolve(schema_.root(), layers_, subcommand_names(), section(subcommand));
  } catch (const Error&) {
    if (!awaits_checkpoint_) throw;
    // A flag such as --optimizer.lr may be for a class that only the checkpoint names.
    std::vector<Layer> others = layers_;
    std::erase_if(others, [](const Layer& layer) {
      return layer.route.starts_with("optimizer.") || layer.route.starts_with("lr_scheduler.");
    });
    return resolve(schema_.root(), others, subcommand_names(), section(subcommand));
  }

  void stop_awaiting_checkpoint() {
    awaits_checkpoint_ = false;
    resolved();
  }

  VariableUses variables() const { return {layers_, schema_.root().initial, section()}; }

  static bool needs_search(const std::filesystem::path& path) { return is_search_word(path) || is_run_folder(path); }

  /// Set if the first thing that happens is a fit that resumes from the file under `key`.
  std::optional<RestoreOptions> restore_from(std::string_view key) const {
    if (key != "ckpt_path" || (!section().empty() && section() != "fit")) return std::nullopt;
    return read_options<RestoreOptions>(*config_.find("restore"));
  }

  /// What is known of the experiment before model and data module exist: any text among their options may name a
  /// file. A model that the user doesn't name is the checkpoint's.
  Experiment named_files() const {
    using enum Ingredient::Kind;
    Experiment files;
    for (const std::string_view owner : {"model", "data"}) {
      for (const auto& [key, value] : *config_.find(owner)->get_if<Value::Dict>()) {
        const std::string role = text("{}.{}", owner, key);
        const auto* name = value.get_if<std::string>();
        if (name != nullptr && !name->empty() && (owner == "data" || sets(line_.layers, role, section())))
          files.push_back(Ingredient::named(role, *name, owner == "model" ? Model : Data));
      }
    }
    if (const auto base = path_in(config_, "weights_path"); !base.empty() && restore_from("ckpt_path"))
      files.push_back(Ingredient::named("weights_path", base, Base));
    return files;
  }

  static std::filesystem::path path_in(const Value& config, std::string_view key) {
    const auto* path = config.find(key)->get_if<std::string>();
    return path ? *path : "";
  }

  void print(const std::string& output) {
    exit_code_of_error_ = failure;
    require(!(std::cout << output << std::flush).fail(), "could not write to standard output. Check where it goes.");
  }

  std::string help(const std::string& name) const {
    if (line_.class_help) return *line_.class_help;
    return text("Usage: {} SUBCOMMAND... [--config FILE]... [--OPTION VALUE]...\n{}{}{}", name,
                options_.description.empty() ? "" : text("\n{}\n", options_.description), usage,
                flags_help(schema_.root(), resolved()));
  }

  /// One Trainer, model and data module serve all subcommands.
  void check_sections_agree() const {
    for (std::size_t i = 1; i < line_.subcommands.size(); ++i) {
      const Value other = resolved(i);
      for (const char* key : {"data", "model", "seed_everything", "trainer"}) {
        require(*other.find(key) == *config_.find(key),
                "the config has another {} for {} than for {}. Make them the same, or run the two by themselves.", key,
                line_.subcommands[i], line_.subcommands[0]);
      }
    }
  }

  /// A checkpoint's weights fit only its own model, and its seed made the split of the data.
  void take_defaults(const Value& saved, const std::filesystem::path& file) {
    const Value asked = *config_.find("seed_everything");
    layers_.insert(layers_.end() - std::ssize(line_.layers), {.document = {.value = saved}, .origin = file.string()});
    config_ = resolved();
    const Value* seed = saved.find("seed_everything");
    if (asked.get_if<bool>()) entry(config_, "seed_everything") = asked == true && seed ? *seed : asked;
  }

  void take_defaults_from_file(std::string_view key) {
    const std::filesystem::path path = path_in(config_, key);
    if (path.empty() || is_search_word(path)) return;
    const Value saved = as_failure([&] {
      for (const Layer& layer : line_.layers) check_saved_start(layer, path);
      if (!storage_of(path).is_file(path)) return Value();
      return config_of(Checkpoint::read_weights(path, Contents::WithoutTensors), model_options(), restore_from(key));
    });
    if (!saved.is_null()) take_defaults(saved, path);
    if (!saved.is_null()) from_files_.push_back({path, saved});
  }

  /// Collective. Another node may have had no file at such a path, or another one.
  void take_defaults_from_files_of_rank_zero(const Group& group) {
    const std::vector<FileDefaults> chosen = as_failure([&] { return group.broadcast(from_files_); });
    layers_.erase(layers_.begin() + 1, layers_.end() - std::ssize(line_.layers));
    config_ = resolved();
    for (const auto& [file, saved] : chosen) take_defaults(saved.as<Value>(), file);
  }

  /// Collective. The user has not named these files, and so is told what they change.
  void take_defaults_from_search(Trainer& trainer, const Group& group) {
    TrainerImpl& impl = TrainerImpl::of(trainer);
    impl.apply_additions();
    impl.state.experiment = named_files();
    impl.state.run_config = run_config_among(line_.layers);
    for (const char* key : path_keys) {
      const std::filesystem::path wanted = path_in(config_, key);
      if (wanted.empty() || (is_search_word(wanted) && trainer.options().fast_dev_run > 0)) continue;
      const auto [file, saved] = as_failure([&] {
        const CheckpointFinder::Query query{.to_resume = restore_from(key).has_value(),
                                            .contents = Contents::WithoutTensors};
        const auto found =
            group.rank() == 0 && needs_search(wanted) ? Search(impl.state, wanted, query).run() : std::nullopt;
        return group.broadcast(
            found ? std::pair(found->path(), State(config_of(*found, model_options(), restore_from(key))))
                  : std::pair(wanted, State()));
      });
      if (saved.is_null()) continue;
      const Value before = variables().to_store(config_);
      take_defaults(saved.as<Value>(), file);
      const std::string flags = flags_that_differ(variables().to_store(config_), before, "");
      if (!flags.empty()) inform("the run of {:?} had{}, and so has this one.", file.string(), flags);
    }
    stop_awaiting_checkpoint();
  }

  void seed(Trainer& trainer) {
    const Value& asked = *config_.find("seed_everything");
    if (const auto* number = asked.get_if<std::int64_t>()) return seed_everything(*number);
    if (asked == true)
      seed_everything(as_failure([&] { return trainer.group().broadcast<std::int64_t>(std::random_device()()); }));
  }

  /// What follows a fit has its best checkpoint, unless its own section of the config names a file.
  FitOptions files_for(Stage stage, Trainer& trainer) const {
    const auto& names = line_.subcommands;
    const auto own = std::ranges::find(names, subcommand_names().at(static_cast<std::size_t>(stage)));
    const auto fit = std::ranges::find(names, "fit");
    const Value config = resolved(own - names.begin());
    FitOptions files{.ckpt_path = path_in(config, "ckpt_path"),
                     .restore = read_options<RestoreOptions>(*config.find("restore")),
                     .strict = *config.find("strict") == true,
                     .weights_path = path_in(config, "weights_path")};
    if (own <= fit ||
        (!files.ckpt_path.empty() && files.ckpt_path != path_in(resolved(fit - names.begin()), "ckpt_path")))
      return files;
    const std::filesystem::path best = CheckpointPaths(TrainerImpl::of(trainer).state).known_best();
    if (best.empty() && trainer.options().fast_dev_run == 0)
      warn("fit has no best checkpoint, so {} has the weights as fit has left them.", *own);
    return {.ckpt_path = best};
  }

  void invoke(Trainer& trainer) {
    require(trainer.world_size() == 1 || !line_.read_once,
            "each of the {} ranks reads the config itself, but {:?} can be read only once. Save it to a file first.",
            trainer.world_size(), line_.read_once.value_or(""));
    if (trainer.world_size() > 1) take_defaults_from_files_of_rank_zero(as_failure([&] { return trainer.group(); }));
    seed(trainer);
    trainer.add<ConfigSaver>(config_, TrainerImpl::of(trainer).state);
    schema_.add_callbacks_and_loggers(config_, trainer);
    const Value first_seed = *config_.find("seed_everything");
    take_defaults_from_search(trainer, as_failure([&] { return trainer.group(); }));
    if (*config_.find("seed_everything") != first_seed) seed(trainer);

    TrainerState& state = TrainerImpl::of(trainer).state;
    state.variables = variables();

    std::vector<Stage> stages;
    stages.reserve(line_.subcommands.size());
    for (const std::string& name : line_.subcommands)
      stages.push_back(static_cast<Stage>(std::ranges::find(subcommand_names(), name) - subcommand_names().begin()));
    const auto fit = std::ranges::find(stages, Stage::Fit);
    if (fit != stages.end() && fit != stages.begin()) {
      const Value of_fit = resolved(fit - stages.begin());
      for (const char* key : {"lr_scheduler", "optimizer"}) entry(config_, key) = *of_fit.find(key);
    }
    Optimize optimize = schema_.optimize(config_);
    require(program_.takes_optimizer || !optimize,
            "optimizer is set, but the model's class is final, so its configure_optimizers can't be replaced. Remove "
            "one of the two.");
    exit_code_of_error_ = failure;
    const ShardingScope constructing = trainer.init_module();
    const auto check_weights = [&] {
      require(state.ended_nonfinite.empty(), "the weights have turned NaN or infinite, so this fit has failed.");
    };
    program_.invoke({.after_fit = check_weights,
                     .data = *config_.find("data"),
                     .files = [&](Stage stage) { return files_for(stage, trainer); },
                     .model = *config_.find("model"),
                     .optimize = std::move(optimize),
                     .stages = std::move(stages),
                     .trainer = trainer});
  }

  /// Runs `code`, whose errors are no mistakes in the config.
  template <class Code>
  std::invoke_result_t<Code> as_failure(const Code& code) {
    exit_code_of_error_ = failure;
    auto result = code();
    exit_code_of_error_ = usage_error;
    return result;
  }

  const Option& model_options() const { return *find_part(schema_.root(), "model"); }

  const Program& program_;
  const CliOptions& options_;
  const Schema schema_;
  CommandLine line_;
  /// The program's defaults come first.
  std::vector<Layer> layers_;
  std::vector<FileDefaults> from_files_;
  /// That of the first subcommand.
  Value config_;
  /// Whether a checkpoint may yet add defaults.
  bool awaits_checkpoint_ = false;
  int exit_code_of_error_ = failure;
};

}  // namespace

int run_cli(int argc, const char* const* argv, const Program& program, const CliOptions& options) {
  const std::string name = argc > 0 ? std::filesystem::path(argv[0]).filename().string() : "fulgur";
  std::optional<Command> command;
  try {
    command.emplace(program, options).run(name, std::vector<std::string>(argv + std::min(argc, 1), argv + argc));
    return 0;
  } catch (const Interrupted& interruption) {
    if (prints_messages) print_message(name + ": ", interruption.what());
    return interruption.exit_code();
  } catch (const c10::Error& error) {
    print_message(name + ": error: ", error.what_without_backtrace());
    return failure;
  } catch (const std::exception& error) {
    print_message(name + ": error: ", error.what());
    return command ? command->exit_code_of_error() : failure;
  }
}

}  // namespace fulgur::detail
