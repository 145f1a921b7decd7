#pragma once

#include <memory>
#include <vector>

#include <fulgur/data/combined_loader.h>

#include "data/combined_position.h"

namespace fulgur::detail {

struct Combination {
  /// Training shards each loader. Evaluation deals out whole combined batches, which makes its results the same on any
  /// number of ranks.
  static bool deals_batches(const Shard& shard) {
    return shard.by == Shard::By::Samples || shard.by == Shard::By::Batches;
  }

  /// The pass from its beginning over the loader at `index`, after it has finished so many in this epoch.
  static Pass pass_of_part(const Pass& whole, std::size_t index, std::int64_t passes = 0);

  /// Throws unless a batch can do without the loader at `index`.
  void require_optional(std::size_t index) const;

  std::vector<SourcePtr> parts;
  Joiner joiner;
  CombineMode mode;
};

/// Reads from `pass.position` if that is within the epoch, and otherwise skips to `pass.first`. It keeps `position` up
/// to date, and must not outlive `combination`.
std::unique_ptr<Reader> read_combination(const Combination& combination, const Pass& pass,
                                         std::shared_ptr<CombinedPosition> position);

}  // namespace fulgur::detail
