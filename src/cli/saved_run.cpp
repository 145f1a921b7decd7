#include "cli/saved_run.h"

#include <fstream>
#include <iterator>

#include <fulgur/device/seed.h>

#include "base/file.h"
#include "base/messages.h"
#include "checkpoint/checkpoint.h"
#include "config/yaml.h"

namespace fulgur::detail {
namespace {

std::optional<std::int64_t> seed_of(const Checkpoint& checkpoint) {
  const std::optional<std::uint64_t> seed = checkpoint.seed();
  return seed ? std::optional(static_cast<std::int64_t>(*seed)) : std::nullopt;
}

bool has_content(const std::filesystem::path& path, const std::string& content) {
  std::ifstream file(path, std::ios::binary);
  return std::equal(std::istreambuf_iterator(file), {}, content.begin(), content.end());
}

}  // namespace

Layer layer_of_checkpoint(const std::filesystem::path& path, const Option& model) {
  Checkpoint checkpoint = Checkpoint::read(path, Contents::WithoutTensors);
  Layer layer{.origin = path.string()};
  checkpoint.restoring([&] {
    if (const auto seed = seed_of(checkpoint); seed >= 0) entry(layer.document.value, "seed_everything") = *seed;
    const State* hparams = checkpoint.state().find("hyper_parameters");
    for (const Option& field : model.parts) {
      const State* saved = hparams ? hparams->find(field.name) : nullptr;
      if (saved) entry(entry(layer.document.value, "model"), field.name) = saved->as<Value>();
    }
  });
  return layer;
}

void ConfigSaver::setup(Context& context, const Event& /*event*/) {
  if (context.stage() == Stage::Fit || !context.is_global_zero()) return;
  save(context);
  if (context.ckpt_path().empty()) return;
  const auto seed = seed_of(Checkpoint::read(context.ckpt_path(), Contents::WithoutTensors));
  if (!seed || static_cast<std::uint64_t>(*seed) == global_seed()) return;
  warn(
      "the checkpoint's run had the seed {0}, and this one has {1}, so a random split differs from that run's. Pass "
      "--seed_everything {0}, or that run's config.yaml.",
      static_cast<std::uint64_t>(*seed), global_seed());
}

void ConfigSaver::save(Context& context) {
  if (!context.is_global_zero() || context.options().fast_dev_run > 0) return;
  // A resumed run has taken the checkpoint's seed by now.
  if (Value& seed = entry(config_, "seed_everything"); seed != false) seed = global_seed();
  // What "last" means changes with every save.
  entry(config_, "ckpt_path") = context.ckpt_path().empty() ? Value() : Value(context.ckpt_path().string());
  const std::string content = to_yaml(config_);
  const std::filesystem::path folder = context.log_dir();
  std::filesystem::path path = folder / "config.yaml";
  for (int number = 1; std::filesystem::exists(path); ++number) {
    if (has_content(path, content)) return;
    path = folder / text("config.{}_{}.yaml", subcommand_, number);
  }
  make_folder(folder);
  replace_file(path, [&](OutputFile& file) { file.write(content); });
}

}  // namespace fulgur::detail
