#pragma once

#include <tuple>

#include <torch/version.h>

namespace fulgur::detail {

inline constexpr const char* libtorch_version = TORCH_VERSION;

/// Before this release, the CPU's fused SGD leaves most 16-bit weights as they are (pytorch/pytorch#191763).
inline constexpr bool cpu_fuses_16_bit_sgd =
    std::tuple(TORCH_VERSION_MAJOR, TORCH_VERSION_MINOR, TORCH_VERSION_PATCH) >= std::tuple(2, 14, 1);

}  // namespace fulgur::detail
