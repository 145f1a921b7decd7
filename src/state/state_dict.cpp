#include <fulgur/state/state_dict.h>

#include <unordered_map>
#include <unordered_set>

#include <fmt/ranges.h>
#include <torch/nn/module.h>

#include "base/messages.h"
#include "libtorch/tensors.h"
#include "state/deferred.h"
#include "state/dtypes.h"
#include "state/other_weights.h"
#include "state/tree.h"

namespace fulgur {
namespace {

using detail::text;
using Named = std::vector<std::pair<std::string, at::Tensor>>;

void collect(const torch::nn::Module& module, const std::string& prefix, Named& found) {
  for (const auto& own : {module.named_parameters(/*recurse=*/false), module.named_buffers(/*recurse=*/false)}) {
    for (const auto& tensor : own) found.emplace_back(prefix + tensor.key(), tensor.value());
  }
  for (const auto& child : module.named_children()) collect(*child.value(), prefix + child.key() + '.', found);
}

std::optional<std::string> misfit(const State& given, const at::Tensor& target) {
  const auto* source = given.get_if<at::Tensor>();
  if (!source) return text("is {}, not a tensor", detail::kind_of(given));
  if (source->sizes() != target.sizes()) return text("is {}, but the module's is {}", source->sizes(), target.sizes());
  const at::ScalarType dtype = source->scalar_type();
  const bool converts = dtype == target.scalar_type() ||
                        (source->is_complex() ? target.is_complex() : detail::safetensors_name(dtype).has_value());
  if (converts && source->layout() == target.layout()) return std::nullopt;
  return text("is a {}, which can't be copied into the module's {}", source->toString(), target.toString());
}

bool differ(const at::Tensor& one, const at::Tensor& other) {
  if (detail::view_identity(one) == detail::view_identity(other) || one.layout() != at::kStrided) return false;
  const at::Tensor alike = other.to(one.options());
  return !one.equal(alike) && one.ne(alike).logical_and(one.eq(one).logical_or(alike.eq(alike))).any().item<bool>();
}

/// Tensors that were tied with `set_data` are two, and a value for one is a value for both.
std::vector<std::string> keys_without_values(const Named& targets, const auto& is_given) {
  if (std::ranges::all_of(targets, is_given, &Named::value_type::second)) return {};
  std::unordered_set<std::string> filled;
  for (const auto& [name, tensor] : targets) {
    if (is_given(tensor) && tensor.numel() > 0 && !tensor.is_meta()) filled.insert(detail::view_identity(tensor));
  }
  std::vector<std::string> missing;
  for (const auto& [name, tensor] : targets) {
    // Weights from before PyTorch 0.4.1 lack batch norm's counter, and Python accepts them too.
    if (!is_given(tensor) && !name.ends_with("num_batches_tracked") && !filled.contains(detail::view_identity(tensor)))
      missing.push_back(name);
  }
  return missing;
}

std::string listed(std::string_view title, std::span<const std::string> items, std::string_view separator) {
  constexpr std::size_t most = 50;
  if (items.empty()) return {};
  return text("\n  {}: {}{}", title, detail::join(items.first(std::min(items.size(), most)), separator),
              items.size() > most ? text(", and {} more", items.size() - most) : "");
}

std::string remedy(const State& weights, const IncompatibleKeys& keys) {
  if (weights.find("state_dict")) return R"(This is a whole checkpoint; pass its at("state_dict").)";
  if (keys.missing_keys.empty() && keys.unexpected_keys.empty())
    return "Make the module as it was when they were saved. To fit it with a new head, give them as weights_path and "
           "set strict to false.";
  const std::string advice = detail::renaming_advice(keys);
  return text(
      "Give the module the same layers under the same names, or set strict to false to load the keys that both "
      "have.{}{}",
      advice.empty() ? "" : " ", advice);
}

}  // namespace

State state_dict(const torch::nn::Module& module) {
  Named tensors;
  collect(module, "", tensors);
  State::Dict entries;
  for (const auto& [name, tensor] : tensors) entries.emplace_back(name, tensor.detach());
  return entries;
}

at::Tensor full_tensor(const at::Tensor& tensor) { return detail::fetched(tensor).detach().clone(); }

IncompatibleKeys load_state_dict(torch::nn::Module& module, const State& weights, const LoadOptions& options) {
  if (!weights.get_if<State::Dict>()) {
    detail::fail("load_state_dict: got {} rather than a dict of tensors. In Python, save model.state_dict().",
                 detail::kind_of(weights));
  }
  Named targets;
  collect(module, "", targets);
  const std::unordered_map<std::string, at::Tensor> by_name(targets.begin(), targets.end());

  IncompatibleKeys keys;
  std::vector<std::string> misfits;
  std::vector<std::pair<at::Tensor, at::Tensor>> copies;
  // By tensor, the first of its entries.
  std::unordered_map<const void*, std::pair<std::string, const State*>> covered;
  for (const auto& [key, given] : weights.entries()) {
    const auto target = by_name.find(detail::key_text(key));
    if (target == by_name.end()) {
      keys.unexpected_keys.push_back(detail::key_text(key));
      continue;
    }
    const auto& [first_name, first] =
        covered.try_emplace(detail::identity_of(target->second), target->first, &given).first->second;
    if (const auto problem = misfit(given, target->second)) {
      misfits.push_back(target->first + ' ' + *problem);
    } else if (!misfit(*first, target->second) && differ(first->as<at::Tensor>(), given.as<at::Tensor>())) {
      misfits.push_back(text(
          "{} and {} are one tensor in the module, and have different values; untie them, or erase one of the keys",
          first_name, target->first));
    } else {
      copies.emplace_back(target->second, given.as<at::Tensor>());
    }
  }
  keys.missing_keys = keys_without_values(
      targets, [&](const at::Tensor& tensor) { return covered.contains(detail::identity_of(tensor)); });

  const IncompatibleKeys refused = options.strict ? keys : IncompatibleKeys();
  const std::string problems = listed("Missing keys", refused.missing_keys, ", ") +
                               listed("Unexpected keys", refused.unexpected_keys, ", ") +
                               listed("Don't fit", misfits, "; ");
  if (!problems.empty()) {
    detail::fail("load_state_dict: the weights don't fit the module, which was left as it was.{}\n{}", problems,
                 remedy(weights, refused));
  }
  const at::NoGradGuard no_grad;
  for (const auto& [target, source] : copies) target.copy_(source);
  return keys;
}

}  // namespace fulgur
