// A ModelCheckpoint's ranking, and how checkpoints hold it.
#pragma once

#include <fulgur/callbacks/model_checkpoint.h>

#include "runs/finder.h"

namespace fulgur::detail {

/// From the oldest file.
using Ranking = std::vector<ModelCheckpoint::Ranked>;

/// Among equal scores, the oldest is both the best and the worst.
Ranking::const_iterator best_of(const Ranking& ranking, Mode mode);
Ranking::const_iterator worst_of(const Ranking& ranking, Mode mode);

/// If every file held a long ranking whole, their size would grow with their number. So they hold only its best few and
/// its newest entry, and each says what its own entry is.
Ranking abridged(const Ranking& ranking, Mode mode);

struct OwnEntry {
  std::int64_t ranking_id = 0;
  /// Counted from 1.
  std::int64_t number = 0;
  /// Within the callback's folder.
  std::string name{};
  double score = 0;
};
State encode(const OwnEntry& entry);
OwnEntry decode_own_entry(const State& state);

/// `ranking` with the files in `folder` that say that they are among the first `count` of the one with `ranking_id`.
Ranking completed(const Ranking& ranking, const CheckpointFinder::Folder& folder, std::int64_t ranking_id,
                  std::int64_t count);

}  // namespace fulgur::detail
