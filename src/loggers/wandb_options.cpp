#include "loggers/wandb_options.h"

#include <algorithm>

#include <fulgur/config/to_value.h>

#include "base/messages.h"
#include "launch/environment.h"
#include "loggers/mlflow_names.h"

namespace fulgur::detail {
namespace {

using OptionalText = std::optional<std::string>;

// wandb's limits.
constexpr std::size_t max_project_length = 128;
constexpr std::size_t max_wandb_tag_length = 64;
constexpr std::string_view not_in_project = R"(/\#?%:)";
constexpr std::string_view not_in_id = ":;,#?/'";

void require_one_of(std::string_view name, const OptionalText& given, const std::vector<std::string>& choices) {
  if (!given || std::ranges::count(choices, *given) > 0) return;
  fail("WandbLogger: {} is {:?}. Choose one of {}.", name, *given, join(choices));
}

bool has_length(const std::string& name, std::size_t most) {
  return !name.empty() && cut_to_characters(name, most) == name;
}

void check_resolved(const WandbLoggerOptions& options) {
  require(options.config.is_null() || options.config.get_if<Value::Dict>() != nullptr,
          "WandbLogger: config is not a dict. Give each of its entries a name.");
  require_at_least("WandbLogger", "flush_timeout", options.flush_timeout.seconds(), 0);
  require_one_of("mode", options.mode, {"online", "offline", "disabled", "shared"});
  require_one_of("resume", options.resume, {"allow", "must", "never", "auto"});
  const std::string& project = *options.project;
  require(has_length(project, max_project_length) && project.find_first_of(not_in_project) == std::string::npos,
          "WandbLogger: project is {:?}. Give it up to {} characters of UTF-8, and none of {}.", project,
          max_project_length, not_in_project);
  const std::string id = options.id.value_or("");
  require(trim(id) == id && id.find_first_of(not_in_id) == std::string::npos,
          "WandbLogger: id is {:?}. Give it no space at either end, and none of {}.", id, not_in_id);
  for (const std::string& tag : options.tags) {
    require(has_length(tag, max_wandb_tag_length), "WandbLogger: a tag is {:?}. Give it 1 to {} characters of UTF-8.",
            tag, max_wandb_tag_length);
  }
}

}  // namespace

WandbLoggerOptions resolved(WandbLoggerOptions options) {
  for (OptionalText* option : {&options.entity, &options.group, &options.id, &options.job_type, &options.mode,
                               &options.name, &options.notes, &options.project, &options.resume, &options.version}) {
    if (*option == "") option->reset();
  }
  if (options.version) {
    require(options.id.value_or(*options.version) == *options.version,
            "WandbLogger: id and version differ, but are two names for the run's ID. Set only one of them.");
    options.id = options.version;
  }
  if (!options.id) options.id = variable("WANDB_RUN_ID");
  if (!options.project) options.project = variable("WANDB_PROJECT").value_or("fulgur_logs");

  // Older spellings, which configs still have.
  if (options.mode == "dryrun") options.mode = "offline";
  if (options.mode == "run") options.mode = "online";
  if (options.resume == "true" || options.resume == "True") options.resume = "auto";
  if (options.resume == "false" || options.resume == "False") options.resume = "never";
  check_resolved(options);

  if (options.offline && options.mode != "disabled") {
    require(options.mode.value_or("offline") == "offline",
            "WandbLogger: offline is true, but mode is {:?}. Set only one of them.", options.mode.value_or(""));
    options.mode = "offline";
  }
  // The program may change its working directory while it trains.
  if (options.python.find('/') != std::string::npos) options.python = std::filesystem::absolute(options.python);
  return options;
}

Value::Dict wandb_arguments(const WandbLoggerOptions& options, const std::string& id, const std::string& dir) {
  // Where an argument is null, wandb looks at its own variables and settings.
  return {{"config", options.config},
          {"dir", dir},
          {"entity", to_value(options.entity)},
          {"group", to_value(options.group)},
          {"id", id},
          {"job_type", to_value(options.job_type)},
          {"mode", to_value(options.mode)},
          {"name", to_value(options.name)},
          {"notes", to_value(options.notes)},
          {"project", to_value(options.project)},
          {"tags", options.tags.empty() ? Value() : to_value(options.tags)}};
}

}  // namespace fulgur::detail
