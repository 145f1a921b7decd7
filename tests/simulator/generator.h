#pragma once

#include <ATen/core/Generator.h>

namespace fulgur::simulator {

/// Like CUDA's, these have a state of 16 bytes: a seed and an offset.
at::Generator new_generator(int device);
const at::Generator& default_generator(int device);

/// A CPU generator for one random op. It depends on the state of `generator`, which moves on.
at::Generator draw_from(const at::Generator& generator);

}  // namespace fulgur::simulator
