#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "launch/placement.h"

namespace fulgur::detail {

/// The other ranks of this node: this program, run again with the same arguments.
class Followers {
 public:
  struct Ending {
    std::int64_t rank;
    /// The exit status, or 128 plus the signal.
    int status;
    /// "was killed by SIGKILL", "exited with status 3".
    std::string how;
  };

  /// Until they call `outlive_leader`, they die with the thread that starts them.
  void start(const Placement& leader);

  /// One that has ended since the last call, if any has.
  std::optional<Ending> reap();

  bool all_gone() const { return ranks_.empty(); }
  void kill_all();
  /// Lets those go on that SIGSTOP or a debugger has left standing.
  void wake_all() const;

 private:
  std::map<int, std::int64_t> ranks_;
};

/// For a follower that watches its leader itself, and so can say what has happened.
void outlive_leader();

}  // namespace fulgur::detail
