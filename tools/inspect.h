#pragma once

#include <string>

#include <fulgur/state/state.h>

namespace fulgur::tool {

/// For people: the plain values, and a table of tensors. Of a checkpoint, only what tells it from others.
std::string summary(const State& state);

/// For programs: every tensor.
std::string json_summary(const State& state);

}  // namespace fulgur::tool
