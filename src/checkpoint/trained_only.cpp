#include "checkpoint/trained_only.h"

#include <unordered_map>
#include <unordered_set>

#include <ATen/ATen.h>
#include <torch/nn/module.h>

#include "base/messages.h"
#include "distributed/replica.h"
#include "libtorch/overrides.h"
#include "libtorch/tensors.h"
#include "state/tree.h"

namespace fulgur::detail {
namespace {

/// Weight averaging keeps a second set.
constexpr std::array weight_keys{"state_dict", "current_model_state"};

Fingerprint fingerprint_of(const at::Tensor& parameter) {
  if (parameter.numel() == 0 || parameter.is_meta()) return {};
  const OverrideScope same_within_and_between_calls(false);
  at::Tensor values = at::atleast_1d(parameter.detach().to_dense());
  values = values.is_complex() ? at::real(values) : values;
  values = values.to(at::promote_types(values.scalar_type(), at::kFloat));
  const at::Tensor rows = values.reshape({values.size(0), -1}).sum(1);
  const at::Tensor weighted = rows * at::arange(rows.size(0), rows.options()).cos();
  const at::Tensor all = at::stack({rows.sum(), values.norm(), weighted.sum()}).cpu();
  return {all[0].item<double>(), all[1].item<double>(), all[2].item<double>()};
}

bool are_alike(const Fingerprint& one, const Fingerprint& other) {
  // Rounding to 16 bits moves a constant tensor's sum by 0.4%, and a random one's by less of its norm.
  const double tolerance = 0.01 * std::max(std::abs(one[0]), one[1]);
  return std::ranges::equal(one, other, [&](double a, double b) { return !(std::abs(a - b) > tolerance); });
}

}  // namespace

UntrainedParameters::UntrainedParameters(const torch::nn::Module& module,
                                         const std::optional<std::vector<std::string>>& among) {
  const auto allowed = among ? std::unordered_set(among->begin(), among->end()) : std::unordered_set<std::string>();
  for (const auto& [name, parameter] : distinct_parameters(module)) {
    if (!parameter.is_inference() && (!among || allowed.contains(name)))
      entries_.push_back({name, parameter, parameter._version(), fingerprint_of(parameter)});
  }
}

bool UntrainedParameters::Entry::is_unchanged() const {
  return tensor._version() == version && fingerprint_of(tensor) == fingerprint;
}

void UntrainedParameters::note_gradients() {
  std::erase_if(entries_, [](const Entry& entry) { return entry.tensor.grad().defined(); });
}

std::vector<std::string> UntrainedParameters::names() const {
  std::vector<std::string> names;
  for (const Entry& entry : entries_) {
    if (entry.is_unchanged()) names.push_back(entry.name);
  }
  return names;
}

State UntrainedParameters::fingerprints(const torch::nn::Module& module) const {
  std::unordered_map<const void*, Fingerprint> frozen;
  for (const Entry& entry : entries_) {
    if (!entry.tensor.requires_grad() && entry.is_unchanged()) frozen[identity_of(entry.tensor)] = entry.fingerprint;
  }
  State::Dict found;
  for (const auto& parameter : module.named_parameters()) {
    if (frozen.contains(identity_of(*parameter)))
      found.emplace_back(parameter.key(), State::of(frozen.at(identity_of(*parameter))));
  }
  return found;
}

State trained_only(State checkpoint, const State& fingerprints) {
  std::unordered_set<std::string> omitted;
  for (const auto& [key, fingerprint] : fingerprints.entries()) omitted.insert(key_text(key));
  for (const char* key : weight_keys) {
    if (auto* weights = checkpoint.find(key) ? checkpoint[key].get_if<State::Dict>() : nullptr)
      std::erase_if(*weights, [&](const auto& entry) { return omitted.contains(key_text(entry.first)); });
  }
  checkpoint["fulgur"]["omitted"] = fingerprints;
  return checkpoint;
}

void fill_in_omitted(Checkpoint& checkpoint, const torch::nn::Module& module, bool strict) {
  if (!checkpoint.omitted()) return;
  const auto parameters = module.named_parameters();
  State::Dict own;
  std::vector<std::string> others;
  for (const auto& [key, saved] : checkpoint.omitted()->entries()) {
    const at::Tensor* parameter = parameters.find(key_text(key));
    if (parameter) own.emplace_back(key, parameter->detach());
    if (parameter == nullptr || !are_alike(saved.as<Fingerprint>(), fingerprint_of(*parameter)))
      others.push_back(key_text(key));
  }
  if (!others.empty()) {
    const std::string problem = text(
        "holds only the trained parameters, and {} of the module's frozen ones, such as {:?}, are not those that it "
        "was trained with",
        others.size(), others.front());
    require(!strict, "it {}. Load those first, as with weights_path.", problem);
    warn("{:?} {}.", checkpoint.path().string(), problem);
  }
  for (const char* key : weight_keys) {
    if (auto* weights = checkpoint.state().find(key) ? checkpoint.state()[key].get_if<State::Dict>() : nullptr)
      weights->insert(weights->end(), own.begin(), own.end());
  }
}

}  // namespace fulgur::detail
