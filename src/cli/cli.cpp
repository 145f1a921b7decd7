#include <fulgur/cli/cli.h>

#include <algorithm>
#include <iostream>

#include "base/messages.h"
#include "cli/command.h"
#include "cli/errors.h"
#include "cli/run_config.h"
#include "cli/saved_run.h"
#include "config/command_line.h"
#include "config/help.h"
#include "trainer/trainer_impl.h"

namespace fulgur::detail {
namespace {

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

void print(const std::string& output) {
  require(!(std::cout << output << std::flush).fail(), "could not write to standard output. Check where it goes.");
}

void run_subcommands(const Program& program, const CommandLine& line, RunConfig& config) {
  Trainer trainer = blaming_config([&] {
    TrainerOptions options = config.trainer_options();
    if (program.complete) program.complete(config.values(), options);
    Trainer made(std::move(options));
    require(made.world_size() == 1 || !line.read_once,
            "each of the {} ranks reads the config itself, but {:?} can be read only once. Save it to a file first.",
            made.world_size(), line.read_once.value_or(""));
    return made;
  });
  config.set_up(trainer);
  Optimize optimize = config.optimize();
  if (optimize && !program.takes_optimizer) {
    throw ConfigMistake(
        "optimizer is set, but the model's class is final, so its configure_optimizers can't be replaced. Remove one "
        "of the two.");
  }

  const std::vector<std::string>& names = subcommand_names();
  std::vector<Stage> stages;
  std::ranges::transform(line.subcommands, std::back_inserter(stages), [&](const std::string& name) {
    return static_cast<Stage>(std::ranges::find(names, name) - names.begin());
  });
  const auto check_weights = [&] {
    require(TrainerImpl::of(trainer).state.ended_nonfinite.empty(),
            "the weights have turned NaN or infinite, so this fit has failed.");
  };
  const ShardingScope constructing = trainer.init_module();
  program.invoke({.after_fit = check_weights,
                  .data = config.at("data"),
                  .files = [&](Stage stage) { return config.files_for(names.at(static_cast<int>(stage)), trainer); },
                  .model = config.at("model"),
                  .optimize = std::move(optimize),
                  .stages = std::move(stages),
                  .trainer = trainer});
}

void run_command(const std::string& name, std::span<const std::string> arguments, const Program& program,
                 const CliOptions& options, const Schema& schema) {
  const Layer defaults{.document = parse_yaml(options.defaults, "defaults"), .origin = "defaults"};
  const CommandLine line =
      blaming_config([&] { return parse_command_line(schema.root(), subcommand_names(), arguments); });
  // A mistake in these is the program's, not its user's.
  const Value default_values = resolve(schema.root(), std::span(&defaults, 1), subcommand_names(),
                                       line.subcommands.empty() ? "" : line.subcommands.front());
  if (line.action == CommandLine::Action::Help) {
    return print(
        line.class_help.value_or(text("Usage: {} SUBCOMMAND... [--config FILE]... [--OPTION VALUE]...\n{}{}{}", name,
                                      options.description.empty() ? "" : text("\n{}\n", options.description), usage,
                                      flags_help(schema.root(), default_values))));
  }
  RunConfig config(schema, defaults, line.layers, line.subcommands, program.is_ready_made);
  line.action == CommandLine::Action::Run ? run_subcommands(program, line, config) : print(config.preview());
}

}  // namespace

int run_cli(int argc, const char* const* argv, const Program& program, const CliOptions& options) {
  const std::string name = argc > 0 ? std::filesystem::path(argv[0]).filename().string() : "fulgur";
  const std::vector<std::string> arguments(argv + std::min(argc, 1), argv + argc);
  return run_as_command(name, program, options.classes,
                        [&](const Schema& schema) { run_command(name, arguments, program, options, schema); });
}

}  // namespace fulgur::detail
