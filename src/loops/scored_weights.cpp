#include "loops/scored_weights.h"

#include <algorithm>

#include <fulgur/state/state_dict.h>

#include "state/tree.h"

namespace fulgur::detail {

namespace {

/// A larger model is copied only once its hooks are known to change it.
constexpr std::size_t most_bytes_to_copy_in_case = 256U << 20U;

bool ranks_by_score(const TrainerState& trainer) {
  return std::ranges::any_of(trainer.keepers(), [](const auto& one) { return !one.second->files().monitor.empty(); });
}

}  // namespace

ScoredWeights::ScoredWeights(Run& run) : run_(run) {
  if (!run.has_validation() || !ranks_by_score(run.trainer)) return;
  digest_ = run.survey_weights().digest;
  for (const auto& [key, batches] : run.trainer.latest.measured_after) {
    if (batches == run.trainer.latest.batches) keys_.push_back(key);
  }
}

void ScoredWeights::check(bool may_have) const {
  if (!digest_ || (!may_have && run_.survey_weights().digest == digest_)) return;
  for (const std::string& key : keys_) run_.trainer.latest.measured_after[key] = -1;
}

ValidatedWeights::ValidatedWeights(Run& run) : run_(run) {
  TrainerState& trainer = run.trainer;
  if (run.stage() != Stage::Fit || run.sanity_checking() || !ranks_by_score(trainer) ||
      std::ranges::any_of(trainer.callbacks, [](const auto& one) { return one->lends_weights(); }))
    return;
  const bool has_changed_before = std::exchange(trainer.validated, std::nullopt).has_value();
  digest_ = digest_of_parameters();
  std::size_t bytes = 0;
  for (const at::Tensor& parameter : run.module().parameters())
    bytes += parameter.defined() ? parameter.numel() * parameter.element_size() : 0;
  if (run.sharding == nullptr && (has_changed_before || bytes <= most_bytes_to_copy_in_case))
    copy_ = snapshot(state_dict(run.module()));
}

void ValidatedWeights::check() const {
  if (!digest_ || digest_of_parameters() == digest_) return;
  LatestValues& latest = run_.trainer.latest;
  run_.trainer.validated = {copy_.is_null() ? -1 : run_.trainer.cursor.total_batches, copy_};
  if (!copy_.is_null()) return;
  for (auto& [key, batches] : latest.measured_after) batches = -1;
}

std::uint32_t ValidatedWeights::digest_of_parameters() const {
  State weights = state_dict(run_.module());
  for (const auto& buffer : run_.module().named_buffers()) weights.erase(buffer.key());
  return WeightSurvey::of(weights, run_.group(), run_.sharding != nullptr).digest;
}

bool weights_change_after_epoch(const TrainerState& trainer) {
  return std::ranges::any_of(trainer.callbacks, [](const auto& one) { return one->changes_weights_after_epoch(); });
}

}  // namespace fulgur::detail
