#include "callbacks/progress_line.h"

#include "support/checks.h"

namespace fulgur::test {
namespace {

using detail::progress_line;

TEST(ProgressLine, HasRateTimeLeftAndMetrics) {
  EXPECT_EQ(progress_line({"Epoch 3", 40, 100, 2, {{"loss", 0.25}}}, std::nullopt),
            "Epoch 3: 40/100, 00:02, 00:03 left, 20.0 it/s, loss=0.25");
  EXPECT_EQ(progress_line({"Epoch 0", 2, std::nullopt, 7300, {}}, std::nullopt), "Epoch 0: 2, 2:01:40, 3650.0 s/it");
}

TEST(ProgressLine, FitsTheTerminal) {
  EXPECT_EQ(progress_line({"Epoch 3", 50, 100, 2, {{"loss", 0.25}}}, 32), "Epoch 3: [##  ] 50/100, 00:02");
}

TEST(ProgressLine, CutsNoNumber) {
  for (std::size_t width = 20; width < 100; ++width) {
    const std::string line = progress_line({"Epoch 3", 50, 100, 2, {{"loss", 0.002}}}, width);
    EXPECT_LT(line.size(), width);
    EXPECT_TRUE(line.find("loss") == std::string::npos || line.ends_with("loss=0.002")) << line;
  }
}

}  // namespace
}  // namespace fulgur::test
