#include <fulgur/base/amount.h>

#include <cmath>

#include "base/text.h"

namespace fulgur {

Amount::Amount(double fraction)
    : value_(fraction), is_count_(fraction > 1 && std::isfinite(fraction) && fraction == std::floor(fraction)) {}

std::int64_t Amount::of(std::int64_t total) const {
  const auto all = static_cast<double>(total);
  const double part = is_count_ ? value_ : value_ * all;
  return part >= all ? total : static_cast<std::int64_t>(part);
}

std::string Amount::to_string() const { return is_count_ ? detail::text("{}", value_) : detail::decimal(value_); }

}  // namespace fulgur
