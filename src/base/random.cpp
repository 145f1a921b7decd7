#include "base/random.h"

#include <utility>

namespace fulgur::detail {

std::uint64_t derive_seed(std::uint64_t seed, std::uint64_t key) { return Random(Random(seed).bits() ^ key).bits(); }

std::uint64_t Random::bits() {
  std::uint64_t mixed = state_ += 0x9E3779B97F4A7C15U;
  mixed = (mixed ^ (mixed >> 30U)) * 0xBF58476D1CE4E5B9U;
  mixed = (mixed ^ (mixed >> 27U)) * 0x94D049BB133111EBU;
  return mixed ^ (mixed >> 31U);
}

// The remainder favours small results by bound / 2^64, which no data set is large enough to show.
std::uint64_t Random::below(std::uint64_t bound) { return bits() % bound; }

double Random::unit() { return static_cast<double>(bits() >> 11U) * 0x1p-53; }

std::vector<std::int64_t> permutation(std::int64_t count, std::uint64_t seed) {
  Random random(seed);
  std::vector<std::int64_t> order(count);
  for (std::int64_t i = 0; i < count; ++i) {
    order[i] = i;
    std::swap(order[i], order[random.below(i + 1)]);
  }
  return order;
}

}  // namespace fulgur::detail
