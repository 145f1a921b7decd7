#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace fulgur::detail {

/// What the Trainer's options ask for.
struct JobShape {
  /// Ranks on each node. Unset, it is what a launcher has started, or else `default_ranks`.
  std::optional<std::int64_t> ranks{};
  std::int64_t default_ranks = 1;
  std::int64_t nodes = 1;
  /// Be part of a launcher's job even if `ranks` and `nodes` are 1.
  bool always_join = false;
};

/// Where this process stands in its job.
struct Placement {
  /// A leader starts the other ranks of its node, which are its followers. Or a launcher has started all.
  enum class Role { Leader, Follower, Launched };

  Role role = Role::Leader;
  std::int64_t rank = 0;
  std::int64_t size = 1;
  std::int64_t local_rank = 0;
  std::int64_t local_size = 1;
  /// Where the ranks meet. Port 0 is any that is free.
  std::string address = "127.0.0.1";
  std::uint16_t port = 0;
  /// Whether the launcher listens there, rather than rank 0.
  bool launcher_hosts = false;

  bool on_loopback() const;
  bool is_one_node() const { return local_size == size; }
};

/// Reads the environment, and starts nothing. Throws if a launcher's job has another shape.
Placement find_placement(const JobShape& shape);

/// The environment entry that makes a child of this process a follower.
std::string follower_setting(std::int64_t local_rank, std::uint16_t port);

/// The seed that this process's leader began with, or if it has none its `own`, which its followers will then get.
std::uint64_t seed_of_job(std::uint64_t own);

/// The process that started this one as a follower, if one did.
std::optional<int> leader_process();

}  // namespace fulgur::detail
