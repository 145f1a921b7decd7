#include "checkpoint/migration.h"

#include "base/location.h"
#include "base/text.h"
#include "config/merge.h"
#include "state/tree.h"

namespace fulgur::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* file_data_key = "FileDataModule";

/// From a key such as "ModelCheckpoint{'monitor': 'val_loss', ...".
std::string monitor_in(const std::string& key) {
  constexpr std::string_view before = "'monitor': '";
  const std::size_t found = key.find(before);
  if (found == std::string::npos) return {};
  const std::size_t start = found + before.size();
  return key.substr(start, key.find("', '", start) - start);
}

std::vector<KeeperRecord> keepers_in(const State& checkpoint) {
  const State* own = checkpoint.find("fulgur");
  const State* states = own && own->find("best") ? own->find("best") : checkpoint.find("callbacks");
  std::vector<KeeperRecord> found;
  if (states == nullptr || states->get_if<State::Dict>() == nullptr) return found;
  for (const auto& [key, state] : states->entries()) {
    const auto path_at = [&](const char* name) {
      const auto* path = state.find(name) ? state.at(name).get_if<std::string>() : nullptr;
      return path ? *path : "";
    };
    if (const std::string name = key_text(key); name.starts_with("ModelCheckpoint"))
      found.push_back({name, monitor_in(name), path_at("dirpath"), path_at("best_model_path")});
  }
  return found;
}

/// That of the run's latest fit; null if it is gone.
Value config_of_run(const Checkpoint& checkpoint) try {
  std::vector<fs::path> folders = checkpoint.log_dirs();
  const fs::path parent = checkpoint.path().parent_path();
  if (parent.filename() == "checkpoints" && !is_url(parent)) folders.insert(folders.begin(), parent.parent_path());
  for (const fs::path& folder : folders) {
    if (!fs::exists(folder / "config.yaml") || !fs::exists(folder / "hparams.yaml")) continue;
    fs::path latest = folder / "config.yaml";
    for (int number = 1; fs::exists(folder / text("config.fit_{}.yaml", number)); ++number)
      latest = folder / text("config.fit_{}.yaml", number);
    return read_yaml_file(latest).value;
  }
  return {};
} catch (const std::runtime_error&) {
  return {};  // The checkpoint is whole without it.
}

}  // namespace

Origin migrate(Checkpoint& checkpoint) {
  State& state = checkpoint.state();
  Origin origin{.keepers = keepers_in(state)};
  if (!state.find("fulgur")) return origin;
  if (state["fulgur"].find("training")) state["fulgur"]["training"]["environment"]["kernels"] = "libtorch";
  const Value config = config_of_run(checkpoint);
  for (const char* key : {"optimizer", "lr_scheduler"}) {
    if (config.find(key)) entry(origin.settings, key) = *config.find(key);
  }
  if (!state.find(file_data_key)) return origin;

  origin.meaning = file_data_key;
  const State* hparams = state.find("hyper_parameters");
  if (const State* path = hparams ? hparams->find("path") : nullptr; path && path->get_if<std::string>())
    origin.experiment.push_back(Ingredient::named("model.path", path->as<std::string>(), Ingredient::Kind::Model));
  const Value* data = config.find("data");
  if (data == nullptr) return origin;
  for (const char* key : {"train", "val"}) {
    const auto* path = data->find(key) ? data->find(key)->get_if<std::string>() : nullptr;
    if (path && !path->empty())
      origin.experiment.push_back(Ingredient::named(text("data.{}", key), *path, Ingredient::Kind::Data));
  }
  State& meaning = state[file_data_key];
  const bool had_images = meaning.at("columns").items().empty() && !meaning.at("classes").items().empty();
  if (had_images && !meaning.find("images") && data->find("images")) {
    meaning["images"] = *data->find("images");
    meaning["images"]["exif_orientation"] = false;
  }
  return origin;
}

}  // namespace fulgur::detail
