// This program links both libfulgur and libfulgur_c.
#include "base/messages.h"
#include "support/captured.h"
#include "support/solver.h"

namespace fulgur::test {
namespace {

using CAndCpp = Solver;

TEST_F(CAndCpp, BothCaptureInOneProcess) {
  const auto expected = result_after(12, create(config()));
  EXPECT_LT(expect_same_bits({}).calls, 50);
  EXPECT_EQ(result_after(12, create(config("capture: true"))), expected);
}

TEST_F(CAndCpp, FallSilentTogether) {
  const auto said = [&] {
    std::filesystem::remove_all(root);
    return stderr_of([&] { destroy(create(config(), "last")); });
  };
  EXPECT_THAT(said(), HasSubstr("starts afresh"));
  detail::prints_messages = false;
  EXPECT_EQ(said(), "");
  detail::prints_messages = true;
}

}  // namespace
}  // namespace fulgur::test
