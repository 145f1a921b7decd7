#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include <fulgur/distributed/group.h>

#include "base/input.h"

namespace fulgur::detail {

/// Collective. Sends what `fill` writes on `sender`, a block at a time, so that no rank needs room for all of it. Each
/// other rank with a `destination` stores it there as a file.
void transfer_file(const Group& group, std::int64_t sender, const std::function<void(const Sink&)>& fill,
                   const std::optional<std::filesystem::path>& destination);

}  // namespace fulgur::detail
