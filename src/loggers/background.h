#pragma once

// What the loggers that send from a thread of their own have in common.

#include <chrono>
#include <csignal>

namespace fulgur::detail {

using Seconds = std::chrono::duration<double>;

/// How long a flush waits for one more attempt at a service that it had given up on.
inline constexpr Seconds second_chance(2);
/// A longer wait would overflow the clock's count of nanoseconds.
inline constexpr double forever_seconds = 1e9;

/// The program's handlers stay on its own threads, and a closed connection raises no SIGPIPE.
inline void block_signals() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
}

}  // namespace fulgur::detail
