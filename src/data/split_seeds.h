// Which seed a `random_split` gets if it is given none. Samples must stay on their side of a split: on all ranks, after
// a resume, and when a checkpoint is tested.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

namespace fulgur::detail {

/// By the number of samples that were split.
using SplitSeeds = std::map<std::int64_t, std::uint64_t>;

/// Its `own`, or else the pinned one, or else the program's seed, or if it has set none a fixed one.
std::uint64_t seed_for_split(std::int64_t samples, std::optional<std::uint64_t> own);

/// Which splits count: those that have no seed of their own, or all.
enum class Splits { Unseeded, All };

/// Those of this thread's latest splits.
SplitSeeds latest_split_seeds(Splits which = Splits::Unseeded);
/// The size of a data set that this thread has split, but never with its seed among `seeds`.
std::optional<std::int64_t> split_otherwise(const SplitSeeds& seeds, Splits which = Splits::Unseeded);

/// What this thread's splits repeat; null if nothing.
extern constinit thread_local const SplitSeeds* pinned_split_seeds;

}  // namespace fulgur::detail
