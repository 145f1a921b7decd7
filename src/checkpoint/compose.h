#pragma once

// Gathering a run's state into a checkpoint.

#include <fulgur/core/data_module.h>

#include "checkpoint/format.h"
#include "checkpoint/saver.h"

namespace fulgur::detail {

struct CheckpointParts {
  const torch::nn::Module& module;
  Value hparams;
  const Optimization& optimization;
  const std::vector<std::shared_ptr<Callback>>& callbacks;
  const Cursor& cursor;
  /// Without it, a run that resumes is not exact.
  const std::optional<FitState>& fit;
  std::int64_t saved_at;
  std::int64_t run_id;
};

/// The checkpoint for the requests that `saver` has. It shares the memory of the tensors.
State compose_checkpoint(const CheckpointParts& parts, const Saver& saver);

/// Adds what is known only once the hooks have had their say.
void seal_checkpoint(State& checkpoint, const Origin& origin, const Saver& saver);

/// The time to give a run's next checkpoint: now, but later than `previous` even if this machine's clock is behind.
std::int64_t next_save_time(std::int64_t previous);

/// For `FitState`. The first is collective: it takes the encoded states of the own ranks, and is whole only on rank 0.
std::vector<RankState> gather_ranks(const Group& group, std::vector<State> own);
State states_of_loggers(const std::vector<std::shared_ptr<Logger>>& loggers);
State::Dict entries_of_data_module(const DataModuleBase& data, const Value& hparams);

}  // namespace fulgur::detail
