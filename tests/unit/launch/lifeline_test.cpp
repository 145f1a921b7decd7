#include <csignal>
#include <linux/filter.h>
#include <sys/socket.h>
#include <thread>

#include "launch/signals.h"
#include "launch/sockets.h"
#include "launch/watchdog.h"
#include "support/checks.h"

namespace fulgur::test {
namespace {

using detail::Lifeline;
using detail::Socket;

Lifeline lifeline_to(const Socket& listener) {
  Lifeline lifeline("127.0.0.1", listener.own_port());
  EXPECT_EQ(lifeline.await(30), std::nullopt);
  return lifeline;
}

/// From now on no packet gets to it, as if a cable had been pulled.
void cut(const Lifeline& lifeline) {
  sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
  const sock_fprog filter{.len = 1, .filter = &drop};
  ASSERT_EQ(::setsockopt(lifeline.socket().get(), SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter), 0);
}

/// Exits with 7 if the watchdog ends the job within `patience`, and otherwise with 0.
[[noreturn]] void watch_for(std::chrono::seconds patience, Lifeline lifeline, double node_timeout) {
  detail::Watchdog watchdog({.role = detail::Placement::Role::Launched, .size = 2}, [] { std::_Exit(7); });
  watchdog.set_node_timeout(node_timeout);
  watchdog.watch_peer("rank 1", std::move(lifeline));
  std::this_thread::sleep_for(patience);
  std::_Exit(0);
}

class Lifelines : public ::testing::Test {
 protected:
  static constexpr std::chrono::seconds long_enough{60};

  Socket listener = Socket::listening("127.0.0.1", 0);
  Lifeline lifeline = lifeline_to(listener);
};

TEST_F(Lifelines, APeerThatDoesNothingIsWithinReach) {
  EXPECT_EXIT(watch_for(std::chrono::seconds(5), std::move(lifeline), 3), ::testing::ExitedWithCode(0), "");
}

TEST_F(Lifelines, ADeadLinkEndsTheJob) {
  cut(lifeline);
  EXPECT_EXIT(watch_for(long_enough, std::move(lifeline), 3), ::testing::ExitedWithCode(7),
              "because rank 1 at 127.0.0.1 has been out of reach for 3 s");
}

TEST_F(Lifelines, SigtermDoesNotWaitForADeadLink) {
  cut(lifeline);
  const detail::SignalScope signals;
  std::raise(SIGTERM);
  EXPECT_EXIT(watch_for(long_enough, std::move(lifeline), 1000), ::testing::ExitedWithCode(7),
              "because rank 0 got SIGTERM while rank 1 at 127.0.0.1 was out of reach");
}

TEST_F(Lifelines, APeerThatEndsIsGone) {
  const std::uint16_t port = listener.own_port();
  listener = Socket();
  EXPECT_EXIT(watch_for(long_enough, std::move(lifeline), 1000), ::testing::ExitedWithCode(7),
              "because rank 1 is gone");
  EXPECT_EQ(Lifeline("127.0.0.1", port).await(30), "Connection refused");
}

}  // namespace
}  // namespace fulgur::test
