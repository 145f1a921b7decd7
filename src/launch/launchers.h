#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace fulgur::detail {

/// What a launcher tells a process that it has started.
struct Launch {
  std::string launcher{};
  std::int64_t rank = 0;
  std::int64_t size = 1;
  std::int64_t local_rank = 0;
  std::int64_t local_size = 1;
  /// These two stand in for MASTER_ADDR and MASTER_PORT.
  std::string first_host{};
  std::uint16_t port = 29500;
  /// Whether the launcher has a store of its own there.
  bool hosts = false;
};

/// The launch by torchrun, mpirun or srun, if it has more than one process. The expected counts, or 0, fill in for a
/// script that sets only RANK and WORLD_SIZE.
std::optional<Launch> find_launch(std::int64_t expected_size, std::int64_t expected_local_size);

/// For a process that no launcher has started: what it lacks for that under SLURM, if anything.
std::optional<std::string> missing_srun();

}  // namespace fulgur::detail
