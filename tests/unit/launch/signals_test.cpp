#include "launch/signals.h"

#include <csignal>

#include "support/checks.h"

namespace fulgur::test {
namespace {

using detail::SignalScope;

TEST(Signals, AHangupIsNotedUnlessItWasIgnored) {
  for (const bool is_ignored : {true, false}) {
    const auto earlier = is_ignored ? SIG_IGN : SIG_DFL;
    std::signal(SIGHUP, earlier);
    {
      const SignalScope scope;
      std::raise(SIGHUP);
      EXPECT_EQ(SignalScope::received(), is_ignored ? 0 : SIGHUP);
    }
    EXPECT_EQ(std::signal(SIGHUP, SIG_DFL), earlier);
  }
}

}  // namespace
}  // namespace fulgur::test
