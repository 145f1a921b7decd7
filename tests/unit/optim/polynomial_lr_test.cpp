#include <cmath>

#include "support/models.h"

namespace fulgur::test {
namespace {

TEST(PolynomialLR, FallsToZeroByItsFormulaAndStaysThere) {
  optim::SGD optimizer({torch::zeros(1).requires_grad_()}, {.lr = 0.2});
  optim::PolynomialLR schedule({.power = 0.7, .total_iters = 4});
  schedule.attach(optimizer);
  for (int step = 0; step < 7; ++step, schedule.step())
    EXPECT_NEAR(optimizer.lr(0), 0.2 * std::pow(std::max(1 - step / 4.0, 0.0), 0.7), 1e-15) << step;
  EXPECT_EQ(schedule.state_dict().at("last_epoch").as<std::int64_t>(), 7);
}

TEST(PolynomialLR, RefusesNegativeOptions) {
  EXPECT_ERROR("power is -1", optim::PolynomialLR({.power = -1}));
  EXPECT_ERROR("total_iters is -1", optim::PolynomialLR({.total_iters = -1}));
}

}  // namespace
}  // namespace fulgur::test
