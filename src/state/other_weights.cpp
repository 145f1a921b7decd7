#include "state/other_weights.h"

#include <algorithm>
#include <set>

#include <torch/nn/module.h>

#include "base/messages.h"
#include "base/name_pattern.h"
#include "state/tree.h"

namespace fulgur::detail {
namespace {

std::string with_final_dot(const std::string& prefix) {
  return prefix.empty() || prefix.ends_with('.') ? prefix : prefix + '.';
}

std::vector<std::string> keys_in(const State& weights) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : weights.entries()) keys.push_back(key_text(key));
  return keys;
}

/// Each way to cut `key` into a prefix, without its dot, and a rest.
std::vector<std::pair<std::string, std::string>> cuts_of(const std::string& key) {
  std::vector<std::pair<std::string, std::string>> cuts{{"", key}};
  for (std::size_t dot = key.find('.'); dot != std::string::npos; dot = key.find('.', dot + 1))
    cuts.emplace_back(key.substr(0, dot), key.substr(dot + 1));
  return cuts;
}

}  // namespace

void rename_prefixes(State& weights, const std::map<std::string, std::string>& prefixes) {
  if (prefixes.empty()) return;
  const std::vector<std::string> keys = keys_in(weights);
  std::map<std::string, std::string> replacements;
  for (const auto& [from, to] : prefixes) {
    const std::string start = with_final_dot(from);
    if (std::ranges::none_of(keys, [&](const std::string& key) { return (key + '.').starts_with(start); })) {
      const std::string hint = better_pattern(from, keys);
      fail("weights_rename has {:?}, and none of its keys starts so.{}", from,
           hint.find('*') == std::string::npos ? hint : text(" They are such as {}.", some_of(keys, 3)));
    }
    replacements[start] = with_final_dot(to);
  }
  std::map<std::string, std::string> earlier_keys;
  State::Dict renamed;
  for (const auto& [key, value] : weights.entries()) {
    std::string name = key_text(key) + '.';
    // A prefix sorts before those that extend it.
    const auto longest = std::ranges::find_if(replacements.rbegin(), replacements.rend(), [&](const auto& replacement) {
      return name.starts_with(replacement.first);
    });
    if (longest != replacements.rend()) name.replace(0, longest->first.size(), longest->second);
    if (!name.empty()) name.pop_back();
    const auto [other, is_new] = earlier_keys.try_emplace(name, key_text(key));
    require(is_new, "weights_rename turns both {:?} and {:?} into {:?}. Give one of them another prefix.",
            other->second, key_text(key), name);
    renamed.emplace_back(name, value);
  }
  weights = std::move(renamed);
}

std::string renaming_advice(const IncompatibleKeys& keys) {
  // Each key votes for the renamings that keep the most of it.
  std::map<std::string, std::vector<std::string>> prefixes_by_rest;
  for (const std::string& key : keys.missing_keys) {
    for (const auto& [prefix, rest] : cuts_of(key)) prefixes_by_rest[rest].push_back(prefix);
  }
  std::map<std::pair<std::string, std::string>, std::size_t> votes;
  for (const std::string& key : keys.unexpected_keys) {
    for (const auto& [prefix, rest] : cuts_of(key)) {
      const auto found = prefixes_by_rest.find(rest);
      if (found == prefixes_by_rest.end()) continue;
      if (found->second.size() == 1) ++votes[{prefix, found->second.front()}];
      break;
    }
  }
  if (votes.empty()) return {};
  const auto& [from, to] = std::ranges::max_element(votes, {}, &decltype(votes)::value_type::second)->first;
  const std::string option = text("weights_rename {{{:?}: {:?}}}", from, to);
  return to.empty()
             ? text(R"(Remove the prefix "{}." from the keys, as {} does for a weights_path.)", from, option)
             : text("If they are the same layers under other names, {} renames those of a weights_path.", option);
}

std::vector<OtherShape> leave_out_other_shapes(State& weights, const torch::nn::Module& module) {
  const auto parameters = module.named_parameters();
  const auto buffers = module.named_buffers();
  std::vector<OtherShape> left_out;
  for (auto& [key, value] : *weights.get_if<State::Dict>()) {
    const std::string name = key_text(key);
    const at::Tensor* given = value.get_if<at::Tensor>();
    const at::Tensor* own = parameters.contains(name) ? parameters.find(name) : buffers.find(name);
    if (given == nullptr || own == nullptr || given->sizes() == own->sizes()) continue;
    left_out.push_back({name, given->sizes().vec(), own->sizes().vec()});
    value = own->detach();
  }
  return left_out;
}

void check_some_weights_fit(const State& weights, const torch::nn::Module& module) {
  const auto parameters = module.named_parameters();
  const auto fits = [&](const auto& entry) {
    const at::Tensor* own = parameters.find(key_text(entry.first));
    const auto* given = entry.second.template get_if<at::Tensor>();
    return own != nullptr && given != nullptr && given->sizes() == own->sizes();
  };
  if (parameters.is_empty() || std::ranges::any_of(weights.entries(), fits)) return;
  IncompatibleKeys keys{parameters.keys(), keys_in(weights)};
  const std::string sample =
      text("It has {}, and the module {}.", some_of(keys.unexpected_keys, 3), some_of(keys.missing_keys, 3));
  std::erase_if(keys.unexpected_keys, [&](const std::string& key) { return parameters.contains(key); });
  const std::string advice = renaming_advice(keys);
  fail("none of its weights has the name and shape of one of the module's. {} {}", sample,
       advice.empty() ? "Check that it is for this model." : advice);
}

}  // namespace fulgur::detail
