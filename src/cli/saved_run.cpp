#include "cli/saved_run.h"

#include <fulgur/device/seed.h>

#include "base/file.h"
#include "base/messages.h"
#include "checkpoint/checkpoint.h"
#include "config/interpolation.h"
#include "config/yaml.h"
#include "storage/storage.h"

namespace fulgur::detail {

namespace fs = std::filesystem;

Value config_of(const Checkpoint& checkpoint, const Option& model) {
  Value config = Value::Dict();
  checkpoint.restoring([&] {
    if (const auto seed = checkpoint.seed(); seed && std::in_range<std::int64_t>(*seed))
      entry(config, "seed_everything") = *seed;
    const State* hparams = checkpoint.state().find("hyper_parameters");
    for (const Option& field : model.parts) {
      const State* saved = hparams ? hparams->find(field.name) : nullptr;
      if (saved) entry(entry(config, "model"), field.name) = saved->as<Value>();
    }
  });
  return config;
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

void ConfigSaver::on_load_checkpoint(Context& context, const Event& event) {
  const State* own = event.checkpoint->find("fulgur");
  const State* training = own ? own->find("training") : nullptr;
  if (context.stage() == Stage::Fit || !training || training->at("seed").as<std::uint64_t>() == global_seed()) return;
  warn(
      "the checkpoint's run had the seed {0}, and this one has {1}, so a random split differs from that run's. Pass "
      "--seed_everything {0}, or that run's config.yaml.",
      training->at("seed").as<std::uint64_t>(), global_seed());
}

void ConfigSaver::save(Context& context) {
  if (std::exchange(is_saved_, true) || !context.is_global_zero() || context.options().fast_dev_run > 0) return;
  Value config = config_;
  // A resumed run has taken the checkpoint's seed by now, and its optimizer's options.
  if (Value& seed = entry(config, "seed_everything"); seed != false) seed = global_seed();
  entry(config, "model") = trainer_.kept_options.correct_hparams(*config.find("model"));
  entry(config, "optimizer") = trainer_.kept_options.correct_arguments(*config.find("optimizer"));
  // What "last" means changes with every save.
  entry(config, "ckpt_path") = context.ckpt_path().empty() ? Value() : Value(context.ckpt_path().string());
  if (!trainer_.weights_file.empty()) entry(config, "weights_path") = trainer_.weights_file.string();
  const std::string content = to_yaml(escape_references(config));
  const fs::path folder = context.log_dir();
  fs::path path = folder / "config.yaml";
  for (int number = 1; fs::exists(path); ++number) {
    if (has_content(path, content)) return;
    path = folder / text("config.{}_{}.yaml", subcommand_names().at(static_cast<std::size_t>(context.stage())), number);
  }
  make_folder(folder);
  replace_file(path, [&](OutputFile& file) { file.write(content); });
}

}  // namespace fulgur::detail
