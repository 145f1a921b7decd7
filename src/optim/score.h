#pragma once

#include <limits>

#include <fulgur/base/choices.h>

namespace fulgur::detail {

inline bool is_better(double score, double than, Mode mode) { return mode == Mode::Min ? score < than : score > than; }

/// What any finite score is better than.
inline double worst_score(Mode mode) { return (mode == Mode::Min ? 1 : -1) * std::numeric_limits<double>::infinity(); }

}  // namespace fulgur::detail
