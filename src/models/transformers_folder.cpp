#include "models/transformers_folder.h"

#include <algorithm>
#include <ranges>
#include <set>

#include <fmt/ranges.h>

#include <fulgur/state/state_dict.h>

#include "base/messages.h"
#include "config/json.h"
#include "libtorch/models/layers.h"
#include "models/access.h"
#include "state/dtypes.h"
#include "state/shard_index.h"
#include "state/tree.h"
#include "storage/storage.h"

namespace fulgur::detail {
namespace {

using KeyShapes = std::map<std::string, std::vector<std::int64_t>>;

State read_config(const std::filesystem::path& folder) try {
  constexpr int max_depth = 32;
  State config;
  storage_of(folder).read(folder / "config.json",
                          [&](Input& input) { config = parse_json(input.read(input.size()), max_depth); });
  require(config.get_if<State::Dict>() != nullptr, "it is no dict.");
  return config;
} catch (const Error& error) {
  fail("its config.json can't be read: {} Name a folder that save_pretrained wrote.", error.what());
}

std::vector<std::string> keys_of(const KeyShapes& shapes) {
  const auto keys = std::views::keys(shapes);
  return {keys.begin(), keys.end()};
}

/// The original's tensors, under the keys that they have in the trained module.
struct Counterparts {
  std::string prefix;
  KeyShapes shapes;
};

Counterparts counterparts_in(const KeyShapes& trained, const KeyShapes& original) {
  // An original with a head has "bert." before the keys of its base, which may be all that was taken of it.
  KeyShapes of_base;
  for (const auto& [key, shape] : original) of_base.emplace(key.substr(key.find('.') + 1), shape);
  const KeyMatch whole = match_keys(keys_of(trained), keys_of(original));
  const KeyMatch base = match_keys(keys_of(trained), keys_of(of_base));
  const bool is_whole = whole.count > base.count;
  const KeyMatch& match = is_whole ? whole : base;
  require(match.count > 1,
          "its weights, such as {:?}, are not among the trained ones, such as {:?}. Name the folder that the model was "
          "loaded from.",
          original.empty() ? "" : original.begin()->first, trained.empty() ? "" : trained.begin()->first);
  require(!match.rival, "the trained model has it twice, as {:?} and {:?}. Take its weights with `fulgur convert`.",
          match.prefix, match.rival.value_or(""));
  Counterparts found{match.prefix, {}};
  for (const auto& [key, shape] : is_whole ? original : of_base) found.shapes.emplace(match.prefix + key, shape);
  return found;
}

/// The outermost layer at or around `prefix` that is a class of Transformers: its prefix, and the class if there is
/// one.
std::pair<std::string, std::string> outermost_model(const LoadedModel& model, const std::string& prefix) {
  for (const auto& [layer, type] : LoadedModelAccess::graph(model).classes) {
    const std::string own = layer.empty() ? "" : layer + '.';
    if (type.starts_with("transformers") && prefix.starts_with(own)) return {own, split_last(type).second};
  }
  return {prefix, ""};
}

/// The same for all layers of a stack.
std::string without_numbers(const std::string& key) {
  std::string pattern;
  for (const std::string_view part : split(key, '.')) pattern += text("{}.", parse_number<int>(part) ? "" : part);
  return pattern;
}

/// Other keys that only one side has tell nothing, since Transformers renames some when it loads them.
void check_same_depth(const KeyShapes& trained, const KeyShapes& original) {
  std::set<std::string> shared;
  for (const std::string& key : std::views::keys(original)) {
    if (trained.contains(key)) shared.insert(without_numbers(key));
  }
  for (const KeyShapes* side : {&trained, &original}) {
    for (const std::string& key : std::views::keys(*side)) {
      require((trained.contains(key) && original.contains(key)) || !shared.contains(without_numbers(key)),
              "it has another number of layers than the trained model, since only one has {:?}. Name the folder that "
              "save_pretrained writes for the model that you exported.",
              key);
    }
  }
}

bool is_of_head(const std::string& key) { return key.starts_with("classifier.") || key.starts_with("score."); }

/// Outside the head, only the vocabulary may have another size.
void follow_shapes(State& config, const KeyShapes& trained, const KeyShapes& original, const std::string& prefix) {
  const std::int64_t tokens = config.find("vocab_size") ? config.at("vocab_size").as<std::int64_t>() : -1;
  for (auto [key, before] : original) {
    const auto now = trained.find(key);
    if (now == trained.end() || now->second == before || is_of_head(key.substr(prefix.size()))) continue;
    const std::string difference =
        text("{:?} has the shape {} in it, and {} in the trained model", key, before, now->second);
    if (!before.empty() && !now->second.empty() && before.front() == tokens) before.front() = now->second.front();
    require(before == now->second, "{}. Name the folder that save_pretrained writes for the model that you exported.",
            difference);
    config["vocab_size"] = before.front();
  }
}

void describe_head(State& config, const State::Dict& weights, std::vector<std::string> classes) {
  std::int64_t scores = 0;
  for (const auto& [key, value] : weights) {
    const auto weight = value.as<at::Tensor>();
    if (is_of_head(key_text(key)) && weight.dim() > 1) scores = weight.size(0);
  }
  const State* earlier = config.find("id2label");
  const bool is_new = (earlier != nullptr && !earlier->is_null() ? std::ssize(earlier->entries()) : 2) != scores;
  if (scores == 0 || (!is_new && std::ssize(classes) != scores)) return;
  if (std::ssize(classes) != scores) classes.clear();
  while (std::ssize(classes) < scores) classes.push_back(text("LABEL_{}", classes.size()));
  State::Dict names;
  State::Dict numbers;
  for (const std::string& name : classes) {
    numbers.emplace_back(name, names.size());
    names.emplace_back(std::to_string(names.size()), name);
  }
  config["id2label"] = std::move(names);
  config["label2id"] = std::move(numbers);
  config["num_labels"] = scores;
  if (is_new) config.erase("problem_type");
}

/// `from_pretrained` rounds the weights to the type that the config names, as do the configs of a model's parts.
Value with_dtype(const Value& config, at::ScalarType dtype) {
  return with_each_dict(config, [&](Value dict) {
    for (const char* key : {"dtype", "torch_dtype"}) {
      if (dict.find(key) != nullptr && dict.find(key)->get_if<std::string>() != nullptr)
        dict = with_entries(dict, {{key, python_name(dtype)}});
    }
    return dict;
  });
}

/// Of the keys of a tied tensor, Transformers wants those that the original has, or else the first.
PretrainedFolder divided(const State& weights, const KeyShapes& original, const std::string& prefix) {
  std::set<std::string> placed;
  for (const auto& [key, value] : weights.entries()) {
    if (original.contains(key_text(key))) placed.insert(view_identity(value.as<at::Tensor>()));
  }
  PretrainedFolder folder{.weights_name = "model.safetensors"};
  for (const auto& [key, value] : weights.entries()) {
    const std::string name = key_text(key);
    if (!name.starts_with(prefix)) continue;
    const auto tensor = value.as<at::Tensor>();
    if (placed.insert(view_identity(tensor)).second || original.contains(name) || tensor.numel() == 0)
      folder.weights.emplace_back(name.substr(prefix.size()), tensor);
  }
  for (const auto& [key, value] : weights.entries()) {
    if (!placed.contains(view_identity(value.as<at::Tensor>()))) folder.other_weights.emplace_back(key, value);
  }
  return folder;
}

}  // namespace

PretrainedFolder transformers_folder(const LoadedModel& model, const std::vector<std::string>& classes,
                                     const std::filesystem::path& original) {
  State config = read_config(original);
  const std::optional<std::filesystem::path> file = weights_in_folder(original);
  require(file.has_value(), "it has no weights, whose keys would show where the model is. Name the whole folder.");
  const State weights = state_dict(model);
  KeyShapes trained;
  for (const auto& [key, value] : weights.entries()) {
    require(key_text(key).find(".base_layer.") == std::string::npos,
            "it is a whole model, and the trained one has an adapter of PEFT. Name the folder that the PeftModel's "
            "save_pretrained writes.");
    trained.emplace(key_text(key), value.as<at::Tensor>().sizes().vec());
  }
  const Counterparts before = counterparts_in(trained, shapes_in(*file));
  const auto [prefix, architecture] = outermost_model(model, before.prefix);
  check_same_depth(trained, before.shapes);
  follow_shapes(config, trained, before.shapes, prefix);

  PretrainedFolder folder = divided(weights, before.shapes, prefix);
  // Its head gives one score for each choice, however many there are.
  if (!architecture.ends_with("MultipleChoice")) describe_head(config, folder.weights, classes);
  if (!architecture.empty()) config["architectures"] = State::List{architecture};
  config.erase("quantization_config");
  const std::vector<at::Tensor> parameters = model.parameters();
  folder.config = with_dtype(config.as<Value>(), parameters.empty() ? at::kFloat : parameters.front().scalar_type());
  return folder;
}

}  // namespace fulgur::detail
