#include <fulgur/optim/warmup_decay_lr.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/messages.h"

namespace fulgur::optim {

WarmupDecayLR::WarmupDecayLR(Options options) : options_(options) {
  const Amount& warmup = options.warmup_steps;
  detail::require(warmup.value() >= 0 && (warmup.is_count() || warmup.value() <= 1),
                  "WarmupDecayLR: warmup_steps is {}. Set it to a count of 0 or more, or a fraction up to 1.0.",
                  warmup.to_string());
  detail::require(options.end_factor >= 0 && options.end_factor <= 1,
                  "WarmupDecayLR: end_factor is {}. Set it between 0 and 1.", options.end_factor);
  detail::require_at_least("WarmupDecayLR", "total_steps", options.total_steps.value_or(1), 1);
}

std::string_view WarmupDecayLR::missing_length() const {
  const bool is_endless = options_.decay == Decay::Constant && options_.warmup_steps.is_count();
  return options_.total_steps || is_endless ? "" : "total_steps";
}

double WarmupDecayLR::lr_at(const Tick& tick) const {
  const auto step = static_cast<double>(tick.step);
  const auto total = static_cast<double>(options_.total_steps.value_or(unknown_length));
  const double warmup = std::ceil(options_.warmup_steps.value() * (options_.warmup_steps.is_count() ? 1 : total));
  if (step < warmup) return tick.base_lr * (step / warmup);
  if (options_.decay == Decay::Constant) return tick.base_lr;
  const double left = std::max(total - step, 0.0) / std::max(total - warmup, 1.0);
  const double height = options_.decay == Decay::Linear ? left : (1 - std::cos(std::numbers::pi * left)) / 2;
  return tick.base_lr * (options_.end_factor + (1 - options_.end_factor) * height);
}

}  // namespace fulgur::optim
