#pragma once

#include <vector>

#include <fulgur/data/source.h>

namespace fulgur::detail {

/// `sources`, with the loaders of each `Sequential` combination in its place. They give batches of its type.
std::vector<SourcePtr> split_sequences(const std::vector<SourcePtr>& sources);

}  // namespace fulgur::detail
