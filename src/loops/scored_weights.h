#pragma once

#include "loops/trainer_state.h"

namespace fulgur::detail {

/// Collective. Of the module's present weights.
WeightSurvey survey_weights(Context& context);

/// Hooks may change the weights after a validation has scored them. Its values then no longer describe them, and must
/// neither rank nor label a checkpoint. Both methods are collective.
class ScoredWeights {
 public:
  /// Takes note of the weights, and of the values that are current.
  ScoredWeights(Context& context, TrainerState& trainer);

  /// Makes those values outdated if the weights have changed, or if a callback says that they `may_have`.
  void check(bool may_have = false) const;

 private:
  Context& context_;
  TrainerState& trainer_;
  std::vector<std::string> keys_;
  /// Unset if there is nothing to check.
  std::optional<std::uint32_t> digest_;
};

/// The hooks that end a validation may put other weights in, as a hand-written average does when it gives the trained
/// ones back. A checkpoint then needs a copy of those that were scored. Both methods are collective.
class ValidatedWeights {
 public:
  /// After the last batch.
  ValidatedWeights(Context& context, TrainerState& trainer);

  /// After the hooks. Leaves the copy with the Trainer if they have changed a parameter, or without one makes the
  /// validation's values outdated.
  void check() const;

 private:
  std::uint32_t digest_of_parameters() const;

  Context& context_;
  TrainerState& trainer_;
  /// Unset if there is nothing to check.
  std::optional<std::uint32_t> digest_;
  State copy_;
};

/// See `Event::weights_change_after_epoch`.
bool weights_change_after_epoch(const TrainerState& trainer);

}  // namespace fulgur::detail
