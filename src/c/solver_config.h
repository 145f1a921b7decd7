#pragma once

#include <cstdint>
#include <optional>

#include "cli/run_config.h"

namespace fulgur::detail {

struct Replay {
  /// How many samples each rank keeps; 0 is none.
  std::int64_t capacity = 0;
  /// How many of them join each batch. Unset, as many as it has new ones.
  std::optional<std::int64_t> samples{};
};

/// A solver's section `data`.
struct SolverData {
  Replay replay{};
};

/// The config of `fulgur fit`, with a solver's data and defaults. A `ckpt_path` takes the place of the file's.
RunConfig read_solver_config(const std::string& path, const char* ckpt_path);

/// Without a communicator, they are for a single process whatever has launched it. Throws if the config wants more.
TrainerOptions for_ranks(TrainerOptions options, std::optional<MpiCommunicator> communicator);

}  // namespace fulgur::detail
