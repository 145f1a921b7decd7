#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launch/placement.h"

namespace fulgur::detail {

/// Starts this program with `words` as its `argv`, and one more `NAME=value` in its environment. Returns the process,
/// which has no standard input. Where the system allows, it dies with the thread that has started it.
int run_again(std::vector<std::string> words, std::string setting);

/// The other ranks of this node: this program, run again with the same arguments.
class Followers {
 public:
  struct Ending {
    std::int64_t rank;
    /// The exit status, or 128 plus the signal.
    int status;
    std::string how;
  };

  /// Where the system allows, they die with the thread that starts them, until their own watchdog takes over.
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

}  // namespace fulgur::detail
