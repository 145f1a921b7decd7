#include "supervised/placing.h"

#include <algorithm>
#include <array>

#include "base/messages.h"

namespace fulgur::detail {
namespace {

constexpr std::array usual_target_names{"labels", "label", "targets", "target"};

/// The one of `names` that is `name`, or else the only one that ends with it. An export writes names in lower case, and
/// calls the item "ids" of a dict "batch_ids".
std::optional<std::size_t> place_of(const std::string& name, const std::vector<std::string>& names) {
  if (const auto same = std::ranges::find(names, name); same != names.end()) return same - names.begin();
  const std::string lower = lowercase(name);
  std::vector<std::size_t> endings;
  for (std::size_t place = 0; place < names.size(); ++place) {
    const std::string own = lowercase(names[place]);
    if (own == lower) return place;
    if (own.ends_with("_" + lower)) endings.push_back(place);
  }
  return endings.size() == 1 ? std::optional(endings.front()) : std::nullopt;
}

/// The free place that has the target's own name, or else one of the usual names for a target.
std::optional<std::size_t> place_of_target(const std::string& own_name, const std::vector<std::string>& names,
                                           const std::vector<at::Tensor>& placed) {
  std::vector<std::string> candidates{own_name};
  candidates.insert(candidates.end(), usual_target_names.begin(), usual_target_names.end());
  for (const std::string& name : candidates) {
    if (const auto place = name.empty() ? std::nullopt : place_of(name, names); place && !placed[*place].defined())
      return place;
  }
  return std::nullopt;
}

/// Puts the inputs whose names tell into `placed`, and returns the indices of the others.
std::vector<std::size_t> place_by_name(const SupervisedBatch& batch, const std::vector<std::string>& names,
                                       std::vector<at::Tensor>& placed) {
  std::vector<std::size_t> unmatched;
  for (std::size_t i = 0; i < batch.inputs.size(); ++i) {
    const auto place = i < batch.input_names.size() ? place_of(batch.input_names[i], names) : std::nullopt;
    if (place && !placed[*place].defined()) {
      placed[*place] = batch.inputs[i];
    } else {
      unmatched.push_back(i);
    }
  }
  return unmatched;
}

std::vector<at::Tensor> placed_beside_several_targets(const SupervisedBatch& batch,
                                                      const std::vector<std::string>& names, bool takes_targets) {
  std::vector<at::Tensor> given = batch.inputs;
  if (takes_targets) std::ranges::copy(targets_of(batch), std::back_inserter(given));
  // An input that has slipped among the targets must not pass for an optional one that is left out.
  if (!takes_targets && given.size() < names.size())
    fail("SupervisedModule: there are {} inputs, and the model takes {}: {}. With several targets, pass them all.",
         given.size(), names.size(), join(names));
  std::vector<at::Tensor> placed(std::max(names.size(), given.size()));
  const std::vector<std::size_t> unmatched =
      place_by_name({.inputs = given, .input_names = batch.input_names}, names, placed);
  for (const std::size_t index : unmatched) *std::ranges::find(placed, false, &at::Tensor::defined) = given[index];
  return placed;
}

}  // namespace

bool is_usual_for_target(const std::string& name) {
  return std::ranges::count(usual_target_names, lowercase(name)) > 0;
}

std::int64_t samples_in(const SupervisedBatch& batch) {
  return batch.inputs.empty() || batch.inputs.front().dim() == 0 ? 1 : batch.inputs.front().size(0);
}

at::Tensor without_padding(const at::Tensor& rows, std::int64_t samples, std::int64_t padding) {
  const bool has_rows = rows.defined() && rows.dim() > 0 && rows.size(0) == samples;
  return has_rows && padding > 0 ? rows.narrow(0, 0, samples - padding) : rows;
}

SupervisedBatch without_padding(SupervisedBatch batch, std::int64_t padding) {
  const std::int64_t samples = samples_in(batch);
  batch.target = without_padding(batch.target, samples, padding);
  for (at::Tensor& input : batch.inputs) input = without_padding(input, samples, padding);
  for (at::Tensor& target : batch.more_targets) target = without_padding(target, samples, padding);
  return batch;
}

std::vector<at::Tensor*> tensors_in(SupervisedBatch& batch) {
  std::vector<at::Tensor*> tensors;
  tensors.reserve(batch.inputs.size() + 1 + batch.more_targets.size());
  for (at::Tensor& input : batch.inputs) tensors.push_back(&input);
  if (batch.target.defined()) tensors.push_back(&batch.target);
  for (at::Tensor& target : batch.more_targets) tensors.push_back(&target);
  return tensors;
}

std::vector<at::Tensor> targets_of(const SupervisedBatch& batch) {
  if (!batch.target.defined()) return {};
  std::vector<at::Tensor> targets{batch.target};
  targets.insert(targets.end(), batch.more_targets.begin(), batch.more_targets.end());
  return targets;
}

std::vector<at::Tensor> placed_inputs(const SupervisedBatch& batch, const std::vector<std::string>& names,
                                      bool takes_target) {
  if (!batch.more_targets.empty()) return placed_beside_several_targets(batch, names, takes_target);
  std::vector<at::Tensor> placed(std::max(names.size(), batch.inputs.size()));
  const std::vector<std::size_t> unmatched = place_by_name(batch, names, placed);
  // Tensors without names go by their order alone, and may have the targets among them.
  const bool has_names = !batch.input_names.empty();
  const auto for_target = has_names || (takes_target && batch.target.defined())
                              ? place_of_target(batch.target_name, names, placed)
                              : std::nullopt;
  std::vector<std::size_t> free;
  for (std::size_t place = 0; place < placed.size(); ++place) {
    if (!placed[place].defined() && place != for_target) free.push_back(place);
  }
  const bool needs_free_place = takes_target && batch.target.defined() && !for_target;
  const bool is_ambiguous = has_names && needs_free_place && unmatched.size() < batch.inputs.size();
  if (!unmatched.empty() && (is_ambiguous || unmatched.size() > free.size())) {
    fail(
        "SupervisedModule: {} is none of the model's inputs, {}, and could take the place of the target. Name the "
        "arrays as the model does, or leave that one out of data.inputs.",
        has_names ? text("the array {:?}", batch.input_names.at(unmatched.back())) : "one of the tensors", join(names));
  }
  for (std::size_t i = 0; i < unmatched.size(); ++i) placed[free[i]] = batch.inputs[unmatched[i]];
  if (takes_target && for_target) placed[*for_target] = batch.target;
  if (needs_free_place && unmatched.size() < free.size()) placed[free[unmatched.size()]] = batch.target;
  return placed;
}

}  // namespace fulgur::detail
