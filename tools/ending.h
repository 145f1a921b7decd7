// What a command says at its end, as sentences.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <fulgur/callbacks/model_checkpoint.h>

#include "loops/trainer_state.h"

namespace fulgur::tool {

/// The one whose ranking says which checkpoint is the best. Null if none ranks by a value.
const ModelCheckpoint* judge_of(const detail::TrainerState& trainer);

/// Whether its present weights were validated, and gave NaN or infinity.
bool has_nonfinite_val_loss(const detail::TrainerState& trainer);

/// From the working directory, if it lies below that.
std::string short_name(const std::filesystem::path& path);

/// Where the run's files are, if it has any.
std::vector<std::string> whereabouts(const detail::TrainerState& trainer);
/// The best value and its checkpoint, and then that.
std::vector<std::string> results_of_fit(const detail::TrainerState& trainer);
/// Why it has stopped, and then those.
std::vector<std::string> account_of_fit(const detail::TrainerState& trainer);

}  // namespace fulgur::tool
