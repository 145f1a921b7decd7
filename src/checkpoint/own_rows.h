#pragma once

#include <filesystem>

#include "state/deferred.h"
#include "state/formats.h"

namespace fulgur::detail {

/// Reads a checkpoint or a file of weights, but of its large weights and optimizer states only this rank's rows.
State read_own_rows(const std::filesystem::path& path, Split split);

}  // namespace fulgur::detail
