#include <fulgur/cli/cli.h>

#include <algorithm>
#include <iostream>
#include <random>

#include <fulgur/device/seed.h>
#include <fulgur/launch/interrupted.h>

#include "base/messages.h"
#include "cli/saved_run.h"
#include "cli/schema.h"
#include "config/command_line.h"
#include "config/help.h"
#include "config/yaml.h"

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

Options, of which later ones win:
  -h, --help         Show this
  -c, --config FILE  Read options from a YAML file, or with - from standard input
  --print_config     Show the config that the run would have, as YAML

)";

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
    line_ = parse_command_line(schema_.root(), subcommands_, arguments);
    if (line_.action == CommandLine::Action::Help) return print_help(name);
    layers_.insert(layers_.end(), line_.layers.begin(), line_.layers.end());
    const Value config = with_checkpoint(resolved());
    if (line_.action == CommandLine::Action::PrintConfig) {
      std::cout << to_yaml(config);
    } else {
      invoke(config);
    }
  }

 private:
  Value resolved() const { return resolve(schema_.root(), layers_, subcommands_, line_.subcommand); }

  static std::filesystem::path ckpt_path(const Value& config) {
    const auto* path = config.find("ckpt_path")->get_if<std::string>();
    return path ? *path : "";
  }

  void print_help(const std::string& name) const {
    if (line_.class_help) {
      std::cout << *line_.class_help;
      return;
    }
    std::cout << text("Usage: {} SUBCOMMAND [--config FILE]... [--OPTION VALUE]...\n", name)
              << (options_.description.empty() ? "" : text("\n{}\n", options_.description)) << usage
              << flags_help(schema_.root(), resolved());
  }

  /// A checkpoint's weights fit only its own model, and its seed made the split of the data.
  Value with_checkpoint(Value config) {
    const std::filesystem::path path = ckpt_path(config);
    if (path == "last" || path == "best" || !std::filesystem::is_regular_file(path)) return config;
    exit_code_of_error_ = failure;
    const Layer saved = layer_of_checkpoint(path, *find_part(schema_.root(), "model"));
    exit_code_of_error_ = usage_error;
    const Value asked = *config.find("seed_everything");
    layers_.insert(layers_.begin() + 1, saved);
    config = resolved();
    const Value* seed = saved.document.value.find("seed_everything");
    if (asked.get_if<bool>()) entry(config, "seed_everything") = asked == true && seed ? *seed : asked;
    return config;
  }

  void seed(const Value& asked, Trainer& trainer) {
    if (const auto* number = asked.get_if<std::int64_t>()) return seed_everything(*number);
    if (asked == false) return;
    exit_code_of_error_ = failure;
    seed_everything(trainer.group().broadcast<std::int64_t>(std::random_device()()));
    exit_code_of_error_ = usage_error;
  }

  void invoke(const Value& config) {
    Trainer trainer(Schema::trainer_options(config));
    require(trainer.world_size() == 1 || !line_.read_once,
            "each of the {} ranks reads the config itself, but {:?} can be read only once. Save it to a file first.",
            trainer.world_size(), line_.read_once.value_or(""));
    seed(*config.find("seed_everything"), trainer);
    trainer.add<ConfigSaver>(config, line_.subcommand);
    schema_.add_callbacks_and_loggers(config, trainer);
    Optimize optimize = schema_.optimize(config);
    require(program_.takes_optimizer || !optimize,
            "optimizer is set, but the model's class is final, so its configure_optimizers can't be replaced. Remove "
            "one of the two.");
    exit_code_of_error_ = failure;
    program_.invoke(
        {.ckpt_path = ckpt_path(config),
         .data = *config.find("data"),
         .model = *config.find("model"),
         .optimize = std::move(optimize),
         .stage = static_cast<Stage>(std::ranges::find(subcommands_, line_.subcommand) - subcommands_.begin()),
         .trainer = trainer});
  }

  /// In the order of `Stage`.
  const std::vector<std::string> subcommands_{"fit", "validate", "test", "predict"};
  const Program& program_;
  const CliOptions& options_;
  const Schema schema_;
  CommandLine line_;
  /// The program's defaults come first.
  std::vector<Layer> layers_;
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
