#include "cli/schema.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>

#include <fulgur/optim/grouped.h>

#include "base/messages.h"
#include "cli/notes.h"
#include "config/merge.h"

namespace fulgur::detail {
namespace {

using Classes = std::vector<std::pair<CliClass, Option>>;
using SchedulerMaker = Maker<optim::Scheduler>;

constexpr std::array<std::string_view, 5> strategies{"auto", "ddp", "ddp_find_unused_parameters_false",
                                                     "ddp_find_unused_parameters_true", "fsdp"};

Value check_strategy(const Value& value, const std::string& where) {
  if (const Value* arguments = value.find("init_args")) {
    if (arguments->find("sharding_strategy")) return value;
    return *arguments->find("find_unused_parameters") == true ? "ddp_find_unused_parameters_true" : "ddp";
  }
  return std::string(strategies.at(read_name(value, where, strategies)));
}

Value check_batches(const Value& value, const std::string& where) {
  const auto* flag = value.get_if<bool>();
  return flag ? static_cast<std::int64_t>(*flag) : read_integer(value, where);
}

Value check_seed(const Value& value, const std::string& where) {
  if (value.is_null()) return true;
  const auto* number = value.get_if<std::int64_t>();
  if (!value.get_if<bool>() && (!number || *number < 0)) {
    fail_to_read(value, where, "true, false or a whole number from 0 to 2^63 - 1");
  }
  return value;
}

/// Lightning's "link" saves the same state, as a link.
Value check_save_last(const Value& value, const std::string& where) {
  return value == "link" || read_bool(value, where);
}

Option of_class(Option options, const std::type_info* type) {
  if (type != nullptr) options.class_name = short_type_name(*type);
  return options;
}

/// Lets one of Lightning's classes stand for a value of the Trainer's option `name`.
void allow_class(Option& trainer, std::string_view name, std::string_view class_name,
                 Option arguments = struct_option()) {
  arguments.name = class_name;
  arguments.nulls_reset = true;
  arguments.type = "class";
  add_notes(arguments, class_name);
  std::ranges::find(trainer.parts, name, &Option::name)->parts.push_back(std::move(arguments));
}

Option describe_trainer(Option callback, Option logger) {
  Option trainer = describe(TrainerOptions());
  trainer.nulls_reset = true;
  Option loggers = list_option(std::move(logger), {});
  loggers.initial = true;
  loggers.type = "bool, or " + loggers.type;
  add_field(trainer, "logger", std::move(loggers));
  add_field(trainer, "callbacks", list_option(std::move(callback), {}));
  add_field(trainer, "fast_dev_run", scalar_option(0, "bool or int", check_batches));
  add_field(trainer, "strategy", scalar_option("auto", list_names(strategies), check_strategy));
  Option ddp = struct_option();
  add_field(ddp, "find_unused_parameters", describe(false));
  allow_class(trainer, "strategy", "DDPStrategy", std::move(ddp));
  Option fsdp = struct_option();
  add_field(fsdp, "sharding_strategy", describe(ShardingStrategy::FullShard));
  allow_class(trainer, "strategy", "FSDPStrategy", std::move(fsdp));
  for (const char* name : {"CPUAccelerator", "CUDAAccelerator", "MPSAccelerator"})
    allow_class(trainer, "accelerator", name);
  for (const char* name : {"AdvancedProfiler", "PyTorchProfiler", "SimpleProfiler"})
    allow_class(trainer, "profiler", name);
  add_notes(trainer, "Trainer");
  return trainer;
}

const Value::List& items_of(const Value& value) {
  static const Value::List none;
  return value.get_if<Value::List>() ? *value.get_if<Value::List>() : none;
}

/// Adds the options that all classes of a `kind` take beside their own.
void add_common_options(Option& options, const Option& common, std::string_view kind) {
  for (const Option& field : common.parts) {
    require(find_part(options, field.name) == nullptr, "cli_class: {} has an option {:?}, as every {} has. Rename it.",
            options.name, field.name, kind);
    add_field(options, field.name, field);
  }
  options.lacking.insert(options.lacking.end(), common.lacking.begin(), common.lacking.end());
}

Option describe_grouping() {
  Option grouping = describe(optim::GroupingOptions());
  add_notes(grouping, "Grouping");
  add_notes(std::ranges::find(grouping.parts, "param_groups", &Option::name)->parts.front(), "ParamGroup");
  return grouping;
}

void add_class(Classes& all, CliClass added, bool is_built_in) {
  Option options = added.options();
  options.name = added.name.empty() ? short_type_name(*added.type) : added.name;
  options.nulls_reset = true;
  options.type = "class";
  if (is_built_in && options.name == "ModelCheckpoint")
    add_field(options, "save_last", scalar_option(false, "bool or link", check_save_last));
  if (is_built_in) add_notes(options, short_type_name(*added.type));
  if (std::holds_alternative<SchedulerMaker>(added.make)) {
    Option schedule = describe(ScheduleOptions());
    add_notes(schedule, "Schedule");
    add_common_options(options, schedule, "schedule");
  }
  if (std::holds_alternative<OptimizerMaker>(added.make)) add_common_options(options, describe_grouping(), "optimizer");
  std::erase_if(all, [&](const auto& known) { return known.second.name == options.name; });
  all.emplace_back(std::move(added), std::move(options));
}

template <class Make>
Option choice(const Classes& all) {
  Option classes{.kind = Option::Kind::Class, .type = "class"};
  for (const auto& [known, options] : all) {
    if (std::holds_alternative<Make>(known.make)) classes.parts.push_back(options);
  }
  return classes;
}

template <class Make>
Make maker(const Classes& all, const Value& chosen) {
  const auto is_chosen = [&](const auto& known) { return *chosen.find("class_path") == known.second.name; };
  return std::get<Make>(std::ranges::find_if(all, is_chosen)->first.make);
}

}  // namespace

Schema::Schema(const Program& program, const std::vector<CliClass>& own_classes) {
  for (const CliClass& built_in : built_in_classes()) add_class(classes_, built_in, /*is_built_in=*/true);
  for (const CliClass& own : own_classes) add_class(classes_, own, /*is_built_in=*/false);
  add_field(root_, "seed_everything", scalar_option(true, "bool or int", check_seed));
  add_field(root_, "ckpt_path", describe(std::optional<std::filesystem::path>()));
  add_field(root_, "weights_path", describe(std::optional<std::filesystem::path>()));
  add_field(root_, "weights_rename", describe(std::map<std::string, std::string>()));
  add_field(root_, "strict", describe(true));
  Option restore = describe(RestoreOptions());
  add_notes(restore, "Restore");
  add_field(root_, "restore", std::move(restore));
  add_field(root_, "optimizer", nullable_option(choice<OptimizerMaker>(classes_), /*is_set=*/false));
  add_field(root_, "lr_scheduler", nullable_option(choice<SchedulerMaker>(classes_), /*is_set=*/false));
  add_field(root_, "model", of_class(program.model(), program.model_type));
  add_field(root_, "data", of_class(program.data(), program.data_type));
  add_field(root_, "trainer", describe_trainer(choice<Maker<Callback>>(classes_), choice<Maker<Logger>>(classes_)));
  add_notes(root_, "Config");
}

TrainerOptions Schema::trainer_options(const Value& config) {
  Value fields = *config.find("trainer");
  const Value strategy = *fields.find("strategy");
  const Value* sharding = strategy.find("init_args") ? strategy.find("init_args")->find("sharding_strategy") : nullptr;
  if (sharding != nullptr && *sharding != to_value(ShardingStrategy::FullShard))
    entry(fields, "sharding_strategy") = *sharding;
  if (strategy != "auto") entry(fields, "strategy") = sharding || strategy == "fsdp" ? "fsdp" : "ddp";
  if (strategy == "ddp_find_unused_parameters_true") entry(fields, "find_unused_parameters") = true;
  entry(fields, "logger") = *fields.find("logger") == true;
  return read_options<TrainerOptions>(fields);
}

void Schema::add_callbacks_and_loggers(const Value& config, Trainer& trainer) const {
  const Value& fields = *config.find("trainer");
  for (const Value& chosen : items_of(*fields.find("callbacks"))) {
    trainer.add(maker<Maker<Callback>>(classes_, chosen)(*chosen.find("init_args")));
  }
  for (const Value& chosen : items_of(*fields.find("logger"))) {
    trainer.add(maker<Maker<Logger>>(classes_, chosen)(*chosen.find("init_args")));
  }
}

Optimize Schema::optimize(const Value& config) const {
  const Value& optimizer = *config.find("optimizer");
  const Value& scheduler = *config.find("lr_scheduler");
  require(!optimizer.is_null() || scheduler.is_null(),
          "lr_scheduler is set, but optimizer isn't. Name the optimizer that it drives, as in --optimizer AdamW.");
  if (optimizer.is_null()) return {};
  const Value& arguments = *optimizer.find("init_args");
  const auto grouping = read_options<optim::GroupingOptions>(arguments);
  // Made now, so that impossible arguments count as a mistake in the config.
  std::shared_ptr<optim::Scheduler> schedule;
  ScheduleOptions when;
  if (!scheduler.is_null()) {
    schedule = maker<SchedulerMaker>(classes_, scheduler)(*scheduler.find("init_args"));
    read_option(*scheduler.find("init_args"), when);
    const Value* peak = scheduler.find("init_args")->find("max_lr");
    const auto has_rate = [](const optim::ParamGroupOptions& entry) { return entry.lr.has_value(); };
    require(*scheduler.find("class_path") != "OneCycleLR" || peak == nullptr || *peak == Value::List() ||
                std::ranges::none_of(grouping.param_groups, has_rate),
            "lr_scheduler.max_lr would replace the rates in optimizer.param_groups. Leave it out, and each group rises "
            "to its own rate.");
  }
  return [=, make = maker<OptimizerMaker>(classes_, optimizer)](torch::nn::Module& module) {
    Optimization optimization(grouped(module, std::bind_front(make, arguments), grouping));
    if (schedule) optimization.add_scheduler(schedule, when);
    return optimization;
  };
}

}  // namespace fulgur::detail
