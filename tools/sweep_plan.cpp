#include "sweep_plan.h"

#include <algorithm>
#include <map>
#include <optional>

#include <fulgur/loggers/folder_logger.h>

#include "base/messages.h"
#include "base/random.h"
#include "base/terminal.h"
#include "cli/run_config.h"
#include "cli/saved_run.h"
#include "config/command_line.h"
#include "config/json.h"
#include "config/yaml.h"
#include "runs/experiment.h"
#include "runs/search.h"
#include "train.h"
#include "trainer/trainer_impl.h"

namespace fulgur::tool {
namespace {

using detail::require;
using detail::text;
using Words = std::vector<std::string>;

constexpr std::string_view how_to_vary = "Write --vary optimizer.lr '[0.1, 0.01]'.";

struct Variation {
  std::string option;
  Words values;
  /// Of its flag among the arguments.
  std::size_t place;
};

/// A name such as 007 stays as it is written.
Words values_in(const std::string& list, const std::string& option) {
  require(list.starts_with('['), "the values of --vary {} are no list. {}", option, how_to_vary);
  const detail::YamlDocument document = detail::parse_yaml(list, "--vary " + option);
  Words values;
  for (const Value& item : detail::read_list(document.value, "--vary " + option)) {
    const auto spelling = document.spellings.find(std::to_string(values.size()));
    const std::string written = item.get_if<std::string>() ? *item.get_if<std::string>() : detail::to_json(item);
    values.push_back(spelling == document.spellings.end() ? written : spelling->second);
  }
  require(!values.empty(), "--vary {} has no values. {}", option, how_to_vary);
  return values;
}

/// Leaves an empty word in the place of each.
std::vector<Variation> take_variations(Words& words) {
  std::vector<Variation> variations;
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (words[i] != "--vary") continue;
    require(i + 2 < words.size() && !words[i + 2].starts_with("--"), "--vary needs an option and its values. {}",
            how_to_vary);
    const std::string option = words[i + 1].substr(words[i + 1].starts_with("--") ? 2 : 0);
    variations.push_back({option, values_in(words[i + 2], option), i});
    const auto first = words.begin() + static_cast<std::ptrdiff_t>(i);
    *words.erase(first, first + 2) = "";
  }
  require(!variations.empty(), "there is nothing to vary. {}", how_to_vary);
  return variations;
}

/// A flag stands in the place of its --vary, where it may choose a class for the next ones. It comes again at the end,
/// to win over those, unless it is for the latest item of a list.
PlannedRun combination(std::size_t number, const Words& words, const std::vector<Variation>& variations) {
  PlannedRun run{.values = Words(variations.size()), .arguments = words};
  for (std::size_t i = variations.size(); i-- > 0; number /= variations[i].values.size())
    run.values[i] = variations[i].values[number % variations[i].values.size()];
  for (std::size_t i = 0; i < variations.size(); ++i) {
    const std::string& option = variations[i].option;
    const std::string flag = run.arguments[variations[i].place] = text("--{}={}", option, run.values[i]);
    if (!option.starts_with("trainer.callbacks") && !option.starts_with("trainer.logger") && !option.ends_with('+'))
      run.arguments.push_back(flag);
  }
  run.arguments.insert(run.arguments.begin(), "fit");
  return run;
}

class Planner {
 public:
  explicit Planner(const detail::Schema& schema) : schema_(schema) {}

  /// Gives it a seed, its key and its place.
  void complete(PlannedRun& run) {
    detail::RunConfig config = config_of(run);
    const Value& weights = config.at("weights_path");
    require(
        config.at("ckpt_path").is_null(),
        "a sweep finds its own checkpoints. Set ckpt_path to null, and name weights to start from in weights_path.");
    require(weights != "last" && weights != "best",
            "each run of the sweep would change what weights_path means. Name a file, or the folder of a run.");
    Value values = config.values();
    if (!config.at("seed_everything").get_if<std::int64_t>()) {
      if (!seed_) seed_ = common_seed(config);
      run.arguments.push_back(text("--seed_everything={}", *seed_));
      detail::entry(values, "seed_everything") = *seed_;
    }
    run.key = key_of(values);
    run.versions = versions_of(values);
  }

 private:
  detail::RunConfig config_of(const PlannedRun& run) const {
    const detail::CommandLine line = parse_command_line(schema_.root(), detail::subcommand_names(), run.arguments);
    require(!line.read_once,
            "each run reads the config itself, but {:?} can be read only once. Save it to a file first.",
            line.read_once.value_or(""));
    require(line.action == detail::CommandLine::Action::Run,
            "a sweep has no one config or class to show. Ask fulgur fit.");
    const detail::Layer defaults{.document = detail::parse_yaml(training_options().defaults, "defaults"),
                                 .origin = "defaults"};
    return {schema_, defaults, line.layers, line.subcommands, /*name_the_data=*/true};
  }

  /// That of the run whose weights it starts from, which has made that run's split, or else 0.
  static std::int64_t common_seed(detail::RunConfig& config) {
    config.preview();
    const auto* seed = config.at("seed_everything").get_if<std::int64_t>();
    return seed ? *seed : 0;
  }

  std::string key_of(const Value& config) {
    std::uint64_t checksum = 0;
    for (const unsigned char letter : detail::to_yaml(config)) checksum = detail::derive_seed(checksum, letter);
    Value::Dict may_be_files{{"", *config.find("weights_path")}};
    for (const char* owner : {"model", "data"})
      std::ranges::copy(*config.find(owner)->get_if<Value::Dict>(), std::back_inserter(may_be_files));
    for (const auto& [option, value] : may_be_files) {
      const auto* name = value.get_if<std::string>();
      if (name == nullptr || name->empty()) continue;
      if (!contents_.contains(*name)) contents_[*name] = detail::content_of(*name).value_or(0);
      checksum = detail::derive_seed(checksum, contents_.at(*name));
    }
    return text("{:016x}", checksum);
  }

  std::filesystem::path versions_of(const Value& config) const {
    Trainer trainer(detail::Schema::trainer_options(config));
    schema_.add_callbacks_and_loggers(config, trainer);
    const detail::TrainerImpl& impl = detail::TrainerImpl::of(trainer);
    const detail::Placement& placement = impl.state.hardware.placement;
    require(placement.role == detail::Placement::Role::Leader && placement.is_one_node(),
            "a sweep starts the ranks of each run itself, on one node. Start it once, and set trainer.devices.");
    require(trainer.options().fast_dev_run == 0, "a trial leaves nothing to rank. Try fast_dev_run with fulgur fit.");
    const auto loggers = impl.additions.loggers();
    const auto has_folder = [](const auto& logger) { return dynamic_cast<detail::FolderLogger*>(&*logger) != nullptr; };
    const auto first = std::ranges::find_if(loggers, has_folder);
    const auto versions = first == loggers.end() ? std::nullopt : detail::folder_of_versions(**first);
    require(versions.has_value(),
            "each run of a sweep needs a folder of its own from a logger. Leave trainer.logger on, without a version.");
    return *versions;
  }

  const detail::Schema& schema_;
  std::optional<std::int64_t> seed_;
  std::map<std::string, std::uint32_t> contents_;
};

}  // namespace

std::string SweepPlan::flags_of(const PlannedRun& run) const {
  Words flags;
  for (std::size_t i = 0; i < options.size(); ++i) flags.push_back(text("--{} {}", options[i], run.values[i]));
  return detail::printable(detail::join(flags, " "));
}

SweepPlan plan_sweep(const Words& arguments, const detail::Schema& schema) {
  Words words = arguments;
  const std::vector<Variation> variations = take_variations(words);
  SweepPlan plan;
  std::size_t count = 1;
  for (const Variation& variation : variations) {
    require(
        std::ranges::count(plan.options, variation.option) == 0 || variation.option.starts_with("trainer.callbacks"),
        "--vary {} is there twice. Put all of its values into one list.", variation.option);
    plan.options.push_back(variation.option);
    count *= variation.values.size();
    require(count <= max_sweep_runs, "there are more combinations than the limit of {}. Vary less at a time.",
            max_sweep_runs);
  }
  Planner planner(schema);
  for (std::size_t number = 0; number < count; ++number) {
    PlannedRun run = combination(number, words, variations);
    planner.complete(run);
    if (const auto same = std::ranges::find(plan.runs, run.key, &PlannedRun::key); same != plan.runs.end()) {
      detail::fail("{} gives the same run as {}. List each value once, and put --vary after what it changes.",
                   plan.flags_of(run), plan.flags_of(*same));
    }
    plan.runs.push_back(std::move(run));
  }
  return plan;
}

}  // namespace fulgur::tool
