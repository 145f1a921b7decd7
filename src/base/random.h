#pragma once

#include <cstdint>
#include <vector>

namespace fulgur::detail {

/// A seed for the part `key` of whatever `seed` stands for. Different keys give unrelated seeds.
std::uint64_t derive_seed(std::uint64_t seed, std::uint64_t key);

/// SplitMix64. The standard library's shuffle and distributions differ between implementations, and a seed has to mean
/// the same order of samples in every build.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t bits();

  /// Uniform over 0 to `bound - 1`.
  std::uint64_t below(std::uint64_t bound);

  /// Uniform over [0, 1).
  double unit();

 private:
  std::uint64_t state_;
};

/// The numbers 0 to `count - 1` in an order that depends on `seed` alone.
std::vector<std::int64_t> permutation(std::int64_t count, std::uint64_t seed);

}  // namespace fulgur::detail
