#include "cli/saved_run.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

#include <fulgur/device/seed.h>

#include "base/file.h"
#include "base/messages.h"
#include "checkpoint/checkpoint.h"
#include "config/interpolation.h"
#include "config/yaml.h"
#include "core/features.h"
#include "loggers/keys.h"
#include "storage/storage.h"

namespace fulgur::detail {

namespace fs = std::filesystem;

Value config_of(const Checkpoint& checkpoint, const Option& model, const std::optional<RestoreOptions>& restore) {
  Value config = Value::Dict();
  checkpoint.restoring([&] {
    if (const auto seed = checkpoint.seed(); seed && std::in_range<std::int64_t>(*seed))
      entry(config, "seed_everything") = *seed;
    const State* hparams = checkpoint.state().find("hyper_parameters");
    for (const Option& field : model.parts) {
      const State* saved = hparams ? hparams->find(field.name) : nullptr;
      if (saved == nullptr) continue;
      const bool is_reference = std::ranges::count(checkpoint.origin().references, field.name) > 0;
      entry(entry(config, "model"), field.name) =
          is_reference ? saved->as<Value>() : escape_references(saved->as<Value>());
    }
  });
  if (!restore || !restore->optimizers || !restore->optimizer_options) return config;
  for (const std::string_view key : {"optimizer", "lr_scheduler"}) {
    const Value* saved = checkpoint.origin().settings.find(key);
    if (saved && !saved->is_null() && (key == "optimizer" || restore->schedulers)) entry(config, key) = *saved;
  }
  return config;
}

Value data_options_of(const Checkpoint& checkpoint, const Option& data) {
  constexpr std::array<std::string_view, 4> with_weights{"id", "images", "inputs", "target"};
  const auto can_be_read = [](const Value& value) {
    try {
      with_variables(value, "");
      return true;
    } catch (const Error&) {
      return false;
    }
  };
  Value options = Value::Dict();
  const Value* saved = checkpoint.origin().settings.find("data");
  for (const Option& field : data.parts) {
    const Value* value = saved ? saved->find(field.name) : nullptr;
    if (value && *value != field.initial && std::ranges::count(with_weights, field.name) == 0 && can_be_read(*value))
      entry(options, field.name) = *value;
  }
  return options;
}

fs::path run_config_among(std::span<const Layer> layers) {
  for (const Layer& layer : std::views::reverse(layers)) {
    if (!layer.typed && layer.route.empty() && fs::path(layer.origin).filename().string().starts_with("config."))
      return resolve(fs::path(layer.origin));
  }
  return {};
}

void check_saved_start(const Layer& layer, const fs::path& ckpt_path) {
  const fs::path file = layer.origin;
  const Value* named = layer.document.value.find("ckpt_path");
  const bool is_saved_config =
      file.filename().string().starts_with("config.") && fs::exists(file.parent_path() / "hparams.yaml");
  if (!is_saved_config || named == nullptr || *named != ckpt_path.string()) return;
  constexpr std::string_view remedy = "Add --ckpt_path last to go on, or --ckpt_path null to start afresh.";
  require(
      storage_of(ckpt_path).exists(ckpt_path),
      "{:?} is the config of a run that started from {:?}, and that file is gone: a run deletes a checkpoint once it "
      "has a later or better one. {}",
      file.string(), ckpt_path.string(), remedy);
  if (Checkpoint::read(ckpt_path, Contents::WithoutTensors).saved_at() <= storage_of(file).modified_at(file)) return;
  warn("{:?} has been saved again since the run of {:?} started from it, so this doesn't repeat that run. {}",
       ckpt_path.string(), file.string(), remedy);
}

// A resume may raise the limits or change the devices, and MLflow lets no parameter change. So those are left out.
void ConfigSaver::setup(Context&, const Event&) {
  is_saved_ = is_off_;
  const Value config = trainer_.variables.to_store(config_);
  Value::Dict& logged = trainer_.logged_settings = {};
  for (const char* key : {"optimizer", "lr_scheduler"}) {
    if (!config.find(key)->is_null()) logged.emplace_back(key, as_hyperparameters(*config.find(key)));
  }
  if (shares_data_) logged.emplace_back("data", *config.find("data"));
  Value trainer;
  for (const char* key : {"accumulate_grad_batches", "gradient_clip_val", "precision"})
    entry(trainer, key) = *config.find("trainer")->find(key);
  logged.emplace_back("trainer", std::move(trainer));
}

void ConfigSaver::on_load_checkpoint(Context& context, const Event& event) {
  const State* own = event.checkpoint->find("fulgur");
  const State* training = own ? own->find("training") : nullptr;
  if (context.stage() == Stage::Fit || !training || training->at("seed").as<std::uint64_t>() == global_seed()) return;
  warn(
      "the checkpoint's run had the seed {0}, and this one has {1}, so what the program draws itself differs. Pass "
      "--seed_everything {0}, or that run's config.yaml.",
      training->at("seed").as<std::uint64_t>(), global_seed());
}

void ConfigSaver::save(Context& context) {
  if (std::exchange(is_saved_, true) || !context.is_global_zero() || is_left_out(Feature::Loggers, context.options()))
    return;
  Value config = config_;
  // A resumed run has taken the checkpoint's seed by now.
  if (Value& seed = entry(config, "seed_everything"); seed != false) seed = global_seed();
  // What "last" means changes with every save.
  entry(config, "ckpt_path") = context.ckpt_path().empty() ? Value() : Value(context.ckpt_path().string());
  if (!trainer_.weights_file.empty()) entry(config, "weights_path") = trainer_.weights_file.string();
  const Value with_values = std::exchange(config, trainer_.variables.to_store(config));
  for (const char* key : {"ckpt_path", "weights_path"}) {
    if (const auto* path = with_values.find(key)->get_if<std::string>())
      entry(config, key) = trainer_.variables.path_to_store(*path);
  }
  const std::string content = to_yaml(config);
  const fs::path folder = context.log_dir();
  fs::path path = folder / "config.yaml";
  for (int number = 1; fs::exists(path) && !has_content(path, content); ++number)
    path = folder / text("config.{}_{}.yaml", subcommand_names().at(static_cast<std::size_t>(context.stage())), number);
  if (context.stage() == Stage::Fit) {
    trainer_.add_config(resolve(path));
    for (const char* key : {"optimizer", "lr_scheduler"}) entry(trainer_.origin.settings, key) = *config.find(key);
    if (shares_data_) entry(trainer_.origin.settings, "data") = *config.find("data");
  }
  if (fs::exists(path)) return;
  make_folder(folder);
  replace_file(path, [&](OutputFile& file) { file.write(content); });
}

}  // namespace fulgur::detail
