#include "models/peft_adapter.h"

#include <algorithm>
#include <ranges>
#include <set>

#include <fmt/ranges.h>

#include <fulgur/state/state_dict.h>

#include "base/messages.h"
#include "state/tree.h"

namespace fulgur::detail {
namespace {

constexpr std::string_view peft_prefix = "base_model.model.";
constexpr const char* adapter_weights = "adapter_model.safetensors";

/// What PEFT calls a weight of the `adapter` in its file: "q.lora_A.weight" for "q.lora_A.default.weight".
std::string key_in_file(const std::string& key, std::string_view adapter) {
  std::vector<std::string> parts;
  for (const std::string_view part : split(key, '.')) {
    if (part != adapter && part != "modules_to_save") parts.emplace_back(part);
  }
  if (parts.size() > 1 && parts[parts.size() - 2] == "lora_magnitude_vector") parts.pop_back();
  return join(parts, ".");
}

struct AdapterPlace {
  std::string name{};
  KeyMatch match{};
};

/// An adapter's name is one of the last two parts of its keys, and the file leaves it out.
AdapterPlace find_adapter(const LoadedModel& model, const std::vector<std::string>& wanted) {
  std::vector<std::string> keys = model.named_parameters().keys();
  std::set<std::string> names;
  for (const auto& parameter : model.named_parameters()) {
    const auto parts = split(parameter.key(), '.');
    if (parameter->requires_grad() && parts.size() > 1) names.insert(parts.end() - 2, parts.end());
  }
  AdapterPlace best;
  for (const std::string& name : names) {
    std::vector<std::string> saved;
    saved.reserve(keys.size());
    for (const std::string& key : keys) saved.push_back(key_in_file(key, name));
    const KeyMatch match = match_keys(saved, wanted);
    if (match.count == best.match.count) best.match.rival = name;
    if (match.count > best.match.count) best = {name, match};
  }
  return best;
}

/// A run in 16 bits has rounded the frozen weights too.
bool is_unchanged(const at::Tensor& now, const at::Tensor& before) {
  return now.equal(before) || now.equal(before.to(at::kBFloat16).to(now.scalar_type())) ||
         now.equal(before.to(at::kHalf).to(now.scalar_type()));
}

}  // namespace

bool is_adapter_folder(const std::filesystem::path& folder) {
  return std::filesystem::exists(folder / "adapter_config.json");
}

PretrainedFolder peft_adapter(const LoadedModel& model, const State& untrained, const std::filesystem::path& original) {
  const bool has_safetensors = std::filesystem::exists(original / adapter_weights);
  const auto shapes = shapes_in(original / (has_safetensors ? adapter_weights : "adapter_model.bin"));
  const auto within_base = [](const std::string& key) {
    return key.starts_with(peft_prefix) ? key.substr(peft_prefix.size()) : key;
  };
  std::vector<std::string> wanted;
  std::ranges::transform(std::views::keys(shapes), std::back_inserter(wanted), within_base);
  const auto [adapter, match] = find_adapter(model, wanted);
  require(match.count < wanted.size() || !match.rival,
          "the trained model has several adapters that fit it. Take their weights with `fulgur convert`.");

  const State weights = state_dict(model);
  std::map<std::string, at::Tensor> by_key;
  for (const auto& [key, value] : weights.entries())
    by_key.emplace(key_in_file(key_text(key), adapter), value.as<at::Tensor>());
  PretrainedFolder folder{.weights_name = adapter_weights};
  std::set<std::string> placed;
  for (const auto& [key, shape] : shapes) {
    const auto found = by_key.find(match.prefix + within_base(key));
    require(found != by_key.end() && found->second.sizes() == shape,
            "it has {:?} of the shape {}, and the trained model doesn't. Name the folder that save_pretrained writes "
            "for the PeftModel that you exported.",
            key, shape);
    folder.weights.emplace_back(key, found->second);
    placed.insert(view_identity(found->second));
  }

  std::vector<std::string> stray;
  for (const auto& [key, value] : weights.entries()) {
    const std::string name = key_text(key);
    const auto tensor = value.as<at::Tensor>();
    if (placed.contains(view_identity(tensor))) continue;
    if (!name.starts_with(match.prefix)) {
      folder.other_weights.emplace_back(key, value);
    } else if (!is_unchanged(tensor, untrained.at(name).as<at::Tensor>())) {
      stray.push_back(name);
    }
  }
  require(stray.empty(),
          "training has changed weights that it has no place for: {}. Freeze them or list their layers in PEFT's "
          "modules_to_save, and train again; or export a .pt2 file.",
          some_of(stray, 5));
  return folder;
}

}  // namespace fulgur::detail
