#pragma once

#include <optional>

#include <fulgur/state/state.h>

namespace fulgur::detail {

/// The plain value that a Python object stands for, if it is of a kind that is common among hyperparameters: a path, a
/// namespace or a NumPy scalar.
std::optional<State> meaning_of(const State::Opaque& object);

}  // namespace fulgur::detail
