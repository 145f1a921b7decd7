#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include <fulgur/distributed/group.h>

#include "checkpoint/checkpoint.h"

namespace fulgur::detail {

using ReadCheckpoint = Checkpoint (*)(const std::filesystem::path&, Contents);

/// Thrown on all ranks if one finds damage in a part that only it reads.
class DamagedPart : public Error {
 public:
  DamagedPart(std::filesystem::path file, const std::string& message) : Error(message), path(std::move(file)) {}

  std::filesystem::path path;
};

/// Collective. Gives all ranks the checkpoint that `find` reads on rank 0, or all of them nothing.
///
/// A rank takes what it has at that path only if that is the very same file, or a copy with the same hash. Rank 0 sends
/// its own to the others, by way of their folder for temporary files.
std::optional<Checkpoint> same_on_all(const Group& group, const std::function<std::optional<Checkpoint>()>& find,
                                      ReadCheckpoint read);

}  // namespace fulgur::detail
