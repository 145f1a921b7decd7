#include <fulgur/optim/polynomial_lr.h>

#include <cmath>

#include "base/messages.h"

namespace fulgur::optim {

PolynomialLR::PolynomialLR(Options options) : options_(options) {
  detail::require_at_least("PolynomialLR", "power", options.power, 0);
  detail::require_at_least("PolynomialLR", "total_iters", options.total_iters, 0);
}

double PolynomialLR::lr_at(const Tick& tick) const {
  if (tick.step == 0 || tick.step > options_.total_iters) return tick.lr;
  const auto share_left = [&](std::int64_t step) {
    return 1 - static_cast<double>(step) / static_cast<double>(options_.total_iters);
  };
  return tick.lr * std::pow(share_left(tick.step) / share_left(tick.step - 1), options_.power);
}

}  // namespace fulgur::optim
