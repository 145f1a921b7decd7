#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace fulgur::detail {

/// SplitMix64. The standard library's shuffle and distributions differ between implementations, and a seed has to mean
/// the same order of samples in every build.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t bits() {
    std::uint64_t mixed = state_ += 0x9E3779B97F4A7C15U;
    mixed = (mixed ^ (mixed >> 30U)) * 0xBF58476D1CE4E5B9U;
    mixed = (mixed ^ (mixed >> 27U)) * 0x94D049BB133111EBU;
    return mixed ^ (mixed >> 31U);
  }

  /// Uniform over 0 to `bound - 1`. It favours small results by bound / 2^64, too little for any data set to show.
  std::uint64_t below(std::uint64_t bound) { return bits() % bound; }

  /// Uniform over [0, 1).
  double unit() { return static_cast<double>(bits() >> 11U) * 0x1p-53; }

 private:
  std::uint64_t state_;
};

/// A seed for the part `key` of whatever `seed` stands for. Different keys give unrelated seeds.
inline std::uint64_t derive_seed(std::uint64_t seed, std::uint64_t key) {
  return Random(Random(seed).bits() ^ key).bits();
}

/// The numbers 0 to `count - 1` in an order that depends on `seed` alone.
inline std::vector<std::int64_t> permutation(std::int64_t count, std::uint64_t seed) {
  Random random(seed);
  std::vector<std::int64_t> order(count);
  for (std::int64_t i = 0; i < count; ++i) {
    order[i] = i;
    std::swap(order[i], order[random.below(i + 1)]);
  }
  return order;
}

}  // namespace fulgur::detail
