#pragma once

#include <cmath>
#include <cstdint>

#include <fulgur/optim/scheduler.h>

#include "base/messages.h"

namespace fulgur::detail {

/// PyTorch's scheduler of this name, for configs. It falls to 0 in `total_iters` steps.
class PolynomialLR final : public optim::Scheduler {
 public:
  struct Options {
    double power = 1;
    std::int64_t total_iters = 5;
  };

  explicit PolynomialLR(Options options) : options_(options) {
    require(options.power >= 0, "PolynomialLR: power is {}. Set it to 0 or more.", options.power);
    require_at_least("PolynomialLR", "total_iters", options.total_iters, 0);
  }

 private:
  double lr_at(const optim::Tick& tick) const override {
    if (tick.step == 0 || tick.step > options_.total_iters) return tick.lr;
    return tick.lr * std::pow(share_left(tick.step) / share_left(tick.step - 1), options_.power);
  }

  double share_left(std::int64_t step) const {
    return 1 - static_cast<double>(step) / static_cast<double>(options_.total_iters);
  }

  Options options_;
};

}  // namespace fulgur::detail
