#include "data/split_seeds.h"

#include <set>

#include <fulgur/device/seed.h>

#include "device/random_state.h"

namespace fulgur::detail {
namespace {

thread_local std::map<Splits, SplitSeeds> latest_seeds;
thread_local std::set<std::pair<std::int64_t, std::uint64_t>> all_splits;

}  // namespace

constinit thread_local const SplitSeeds* pinned_split_seeds = nullptr;

std::uint64_t seed_for_split(std::int64_t samples, std::optional<std::uint64_t> own) {
  std::uint64_t seed = is_seeded() ? global_seed() : 0;
  if (pinned_split_seeds != nullptr && pinned_split_seeds->contains(samples)) seed = pinned_split_seeds->at(samples);
  if (!own) latest_seeds[Splits::Unseeded][samples] = seed;
  all_splits.emplace(samples, own.value_or(seed));
  return latest_seeds[Splits::All][samples] = own.value_or(seed);
}

SplitSeeds latest_split_seeds(Splits which) { return latest_seeds[which]; }

std::optional<std::int64_t> split_otherwise(const SplitSeeds& seeds, Splits which) {
  for (const auto& [samples, seed] : seeds) {
    if (latest_seeds[which].contains(samples) && !all_splits.contains({samples, seed})) return samples;
  }
  return std::nullopt;
}

}  // namespace fulgur::detail
