#include "loops/scored_weights.h"

#include <algorithm>

#include <fulgur/state/state_dict.h>

#include "core/features.h"
#include "state/tree.h"

namespace fulgur::detail {

WeightSurvey survey_weights(Context& context) {
  return WeightSurvey::of(state_dict(context.module()), context.group());
}

ScoredWeights::ScoredWeights(Context& context, TrainerState& trainer) : context_(context), trainer_(trainer) {
  if (!context.has_validation()) return;
  digest_ = survey_weights(context).digest;
  for (const auto& [key, batches] : trainer.latest.measured_after) {
    if (batches == trainer.latest.batches) keys_.push_back(key);
  }
}

void ScoredWeights::check(bool may_have) const {
  if (!digest_ || (!may_have && survey_weights(context_).digest == digest_)) return;
  for (const std::string& key : keys_) trainer_.latest.measured_after[key] = -1;
}

ValidatedWeights::ValidatedWeights(Context& context, TrainerState& trainer) : context_(context), trainer_(trainer) {
  if (context.stage() != Stage::Fit || context.sanity_checking() ||
      std::ranges::any_of(trainer.callbacks, [](const auto& one) { return one->lends_weights(); }))
    return;
  const bool has_changed_before = std::exchange(trainer.validated, std::nullopt).has_value();
  digest_ = digest_of_parameters();
  // A larger model is copied only once its hooks are known to change it.
  constexpr std::size_t most_bytes_to_copy_in_case = 256U << 20U;
  std::size_t bytes = 0;
  for (const at::Tensor& parameter : context.module().parameters())
    bytes += parameter.defined() ? parameter.numel() * parameter.element_size() : 0;
  const bool ranks =
      std::ranges::any_of(trainer.keepers(), [](const auto& one) { return !one.second->files().monitor.empty(); });
  if (ranks && Features(context).offers(need::whole_model) &&
      (has_changed_before || bytes <= most_bytes_to_copy_in_case))
    copy_ = snapshot(state_dict(context.module()));
}

void ValidatedWeights::check() const {
  if (!digest_ || digest_of_parameters() == digest_) return;
  trainer_.validated = {copy_.is_null() ? -1 : trainer_.cursor->total_batches, copy_};
  if (!copy_.is_null()) return;
  for (auto& [key, batches] : trainer_.latest.measured_after) batches = -1;
}

std::uint32_t ValidatedWeights::digest_of_parameters() const {
  State weights = state_dict(context_.module());
  for (const auto& buffer : context_.module().named_buffers()) weights.erase(buffer.key());
  return WeightSurvey::of(weights, context_.group()).digest;
}

bool weights_change_after_epoch(const TrainerState& trainer) {
  return std::ranges::any_of(trainer.callbacks, [](const auto& one) { return one->changes_weights_after_epoch(); });
}

}  // namespace fulgur::detail
