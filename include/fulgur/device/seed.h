#pragma once

#include <cstdint>

namespace fulgur {

/// Seeds LibTorch's generators on every device, and `std::rand`. Shuffling, sampling and random splits derive from this
/// seed too. Call it before you construct the model.
void seed_everything(std::uint64_t seed);

/// The seed last given to `seed_everything` or `torch::manual_seed`, or else the one that LibTorch picked at random.
std::uint64_t global_seed();

}  // namespace fulgur
