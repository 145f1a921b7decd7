#include "cli/other_keys.h"

#include <algorithm>
#include <array>

#include "base/messages.h"
#include "cli/saved_run.h"
#include "config/json.h"
#include "config/yaml_reader.h"

namespace fulgur::detail {
namespace {

struct OldKey {
  std::string_view name;
  /// In JSON, the values that ask for nothing, besides null.
  std::string_view idle;
  /// The option that has replaced it, or else what to do.
  std::string_view successor;
  /// The successor's value. Null if there is no option to give one to.
  Value (*convert)(const Value&) = nullptr;
};

Value unchanged(const Value& value) { return value; }

constexpr auto old_keys = std::to_array<OldKey>({
    {"amp_backend", R"("native")", "set precision to 16-mixed"},
    {"amp_level", R"("O0" "O1" "O2")", "set precision to 16-mixed"},
    {"auto_lr_find", "false", "call Tuner::lr_find from C++"},
    {"auto_scale_batch_size", "false", "call Tuner::scale_batch_size from C++"},
    {"auto_select_gpus", "false true", "list them in devices"},
    {"checkpoint_callback", "true", "enable_checkpointing", unchanged},
    {"distributed_backend", "", "strategy", unchanged},
    {"flush_logs_every_n_steps", "any", ""},
    {"gpus", "0 []", "devices", unchanged},
    {"ipus", "0", "choose an accelerator and devices"},
    {"move_metrics_to_cpu", "any", ""},
    {"multiple_trainloader_mode", R"("max_size_cycle")", "give the mode to a CombinedLoader"},
    {"num_processes", "1", "devices", unchanged},
    {"prepare_data_per_node", "true", "check for the rank in prepare_data"},
    {"process_position", "any", ""},
    {"progress_bar_refresh_rate", "", "enable_progress_bar", [](const Value& rate) { return Value(rate != 0); }},
    {"reload_dataloaders_every_epoch", "false", "reload_dataloaders_every_n_epochs",
     [](const Value&) { return Value(1); }},
    {"replace_sampler_ddp", "true", "use_distributed_sampler", unchanged},
    {"resume_from_checkpoint", "", "ckpt_path", unchanged},
    {"stochastic_weight_avg", "false", "add the callback StochasticWeightAveraging"},
    {"terminate_on_nan", "false", "detect_anomaly", unchanged},
    {"tpu_cores", "0", "choose an accelerator and devices"},
    {"track_grad_norm", "-1 -1.0", "log the norm in on_before_optimizer_step"},
    {"truncated_bptt_steps", "0", "split the sequence in a training_step that optimizes manually"},
    {"weights_save_path", "", "set the dirpath of a ModelCheckpoint"},
    {"weights_summary", "any", ""},
});

const OldKey* find_old_key(std::string_view name) {
  const auto* found = std::ranges::find(old_keys, name, &OldKey::name);
  return found == old_keys.end() ? nullptr : found;
}

bool is_idle(const OldKey& key, const Value& value) {
  return value.is_null() || key.idle == "any" || std::ranges::count(split(key.idle, ' '), to_json(value)) > 0;
}

bool names_class(const Value& value, std::string_view name) {
  const Value* path = value.find("class_path") ? value.find("class_path") : &value;
  return path->get_if<std::string>() != nullptr && path->get_if<std::string>()->ends_with(name);
}

const Value* argument_of(const Value& value, std::string_view name) {
  const Value* found = value.find("init_args") ? value.find("init_args")->find(name) : nullptr;
  return found == nullptr || found->is_null() ? nullptr : found;
}

/// Fulgur finds its launcher by itself, so an environment has only one thing to say. Returns the other plugins.
Value::List without_environments(const Value& plugins, Value& trainer) {
  Value::List others = plugins.get_if<Value::List>() ? *plugins.get_if<Value::List>() : Value::List{plugins};
  std::erase_if(others, [&](const Value& plugin) {
    if (const Value* requeues = names_class(plugin, "SLURMEnvironment") ? argument_of(plugin, "auto_requeue") : nullptr)
      entry(trainer, "auto_requeue") = *requeues;
    if (names_class(plugin, "AsyncCheckpointIO")) entry(trainer, "save_in_background") = true;
    return plugin.is_null() ||
           std::ranges::any_of(std::array{"AsyncCheckpointIO", "LightningEnvironment", "MPIEnvironment",
                                          "SLURMEnvironment", "TorchElasticEnvironment"},
                               [&](const char* name) { return names_class(plugin, name); });
  });
  return others;
}

/// To these two loggers of Lightning, a name of null is not the default name, but no folder at all.
Value with_empty_names(Value loggers) {
  if (const auto* several = loggers.get_if<Value::List>()) {
    Value::List each;
    for (const Value& logger : *several) each.push_back(with_empty_names(logger));
    return each;
  }
  const Value* name = loggers.find("init_args") ? loggers.find("init_args")->find("name") : nullptr;
  if (name && name->is_null() && (names_class(loggers, "CSVLogger") || names_class(loggers, "TensorBoardLogger")))
    entry(entry(loggers, "init_args"), "name") = "";
  return loggers;
}

/// `config` has a key "trainer", and stands at `path` in the layer.
void translate_trainer(Value& config, const std::string& path, const Layer& layer) {
  const Value given = *config.find("trainer");
  if (!given.get_if<Value::Dict>()) return;
  Value trainer = Value::Dict();
  for (const auto& [name, value] : *given.get_if<Value::Dict>()) {
    if (find_old_key(name) == nullptr) entry(trainer, name) = value;
  }
  for (const auto& [name, value] : *given.get_if<Value::Dict>()) {
    const OldKey* old = find_old_key(name);
    if (old == nullptr || is_idle(*old, value)) continue;
    const std::string where = layer.place_of(path + name);
    require(old->convert != nullptr, "{} is from Lightning 1.x. Remove it, and {}.", where, old->successor);
    warn("{} is from Lightning 1.x, and is taken as {}.", where, old->successor);
    entry(old->successor == "ckpt_path" ? config : trainer, old->successor) = old->convert(value);
    if (name == "gpus") entry(trainer, "accelerator") = "gpu";
  }
  if (const Value* old = given.find("accelerator"); old != nullptr && *old == "ddp") {
    warn("{} is from Lightning 1.x, and is taken as strategy.", layer.place_of(path + "accelerator"));
    entry(trainer, "strategy") = *old;
    if (*trainer.find("accelerator") == "ddp") entry(trainer, "accelerator") = "auto";
  }
  if (const Value* plugins = given.find("plugins")) {
    Value::List others = without_environments(*plugins, trainer);
    entry(trainer, "plugins") = std::move(others);
  }
  if (const Value* loggers = given.find("logger")) entry(trainer, "logger") = with_empty_names(*loggers);
  const Value* timeout = given.find("strategy") ? argument_of(*given.find("strategy"), "timeout") : nullptr;
  if (timeout != nullptr && given.find("rank_timeout") == nullptr) entry(trainer, "rank_timeout") = *timeout;
  entry(config, "trainer") = trainer;
}

/// A flag such as `--trainer.gpus 2` becomes a whole config, so that it can set several options.
void translate_flag(Layer& layer) {
  const std::string name = layer.route.substr(layer.route.find('.') + 1);
  if (!layer.route.starts_with("trainer.") || find_old_key(name) == nullptr) return;
  const std::string typed = layer.typed.value_or("");
  const Value value = typed.starts_with('[') ? parse_yaml(typed, layer.origin).value : plain_yaml_scalar(typed);
  layer = {.document = {.value = Value::Dict{{"trainer", Value::Dict{{name, value}}}}}, .origin = "the command line"};
}

}  // namespace

void translate_other_keys(Layer& layer) {
  if (layer.typed) translate_flag(layer);
  if (layer.route == "trainer" && !layer.typed) {
    Value config = Value::Dict{{"trainer", layer.document.value}};
    translate_trainer(config, "", layer);
    require(config.find("ckpt_path") == nullptr, "{} can't be set in a file of just the trainer. Pass --ckpt_path.",
            layer.place_of("resume_from_checkpoint"));
    layer.document.value = *config.find("trainer");
  }
  if (!layer.route.empty()) return;
  Value& config = layer.document.value;
  if (config.find("trainer")) translate_trainer(config, "trainer.", layer);
  for (const std::string& section : subcommand_names()) {
    if (config.find(section) && config.find(section)->find("trainer"))
      translate_trainer(entry(config, section), section + ".trainer.", layer);
  }
}

}  // namespace fulgur::detail
