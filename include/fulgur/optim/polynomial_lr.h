#pragma once

#include <cstdint>

#include <fulgur/optim/scheduler.h>

namespace fulgur::optim {

struct PolynomialLROptions {
  /// The exponent of the curve. 1 is a straight line.
  double power = 1;
  /// Steps until the learning rate is 0.
  std::int64_t total_iters = 5;
};

/// Falls to 0 in `total_iters` steps, as the share of them that is left, raised to `power`.
class PolynomialLR final : public Scheduler {
 public:
  using Options = PolynomialLROptions;
  explicit PolynomialLR(Options options = {});

 private:
  double lr_at(const Tick& tick) const override;

  Options options_;
};

}  // namespace fulgur::optim
