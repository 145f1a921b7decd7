#include "plot/axis.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace fulgur::tool {
namespace {

/// 1, 2 or 5 times a power of ten, near `rough`.
double round_stride(double rough) {
  const double power = std::pow(10, std::floor(std::log10(rough)));
  for (const double factor : {1, 2, 5}) {
    if (rough <= factor * power * 1.5) return factor * power;
  }
  return 10 * power;
}

std::vector<double> multiples(double stride, double low, double high) {
  std::vector<double> numbers;
  // Counted, because adding to a large number may not change it.
  for (int i = 0; i < 100; ++i) {
    const double number = (std::ceil(low / stride) + i) * stride;
    if (number / 2 - high / 2 < stride * 1e-9) numbers.push_back(number);
  }
  numbers.erase(std::ranges::unique(numbers).begin(), numbers.end());
  return numbers;
}

}  // namespace

Axis::Axis(double low, double high, Scale scale) : low_(low), high_(high), scale_(scale) {}

// Halved, so that differences don't overflow.
double Axis::warped(double number) const { return is_log() ? std::log10(number) : number / 2; }

double Axis::place(double number) const {
  const double range = warped(high_) - warped(low_);
  return range > 0 ? std::clamp((warped(number) - warped(low_)) / range, 0.0, 1.0) : 0.5;
}

std::vector<Tick> Axis::ticks(int count) const {
  std::vector<double> numbers;
  if (is_log() && high_ / low_ >= 100) {
    const double stride = std::max(1.0, round_stride((warped(high_) - warped(low_)) / count));
    for (const double exponent : multiples(stride, warped(low_), warped(high_)))
      numbers.push_back(std::pow(10, exponent));
  } else if (is_log() && high_ / low_ >= 10) {
    for (const double exponent : multiples(1, warped(low_) - 1, warped(high_))) {
      for (const double factor : {1, 2, 5}) numbers.push_back(factor * std::pow(10, exponent));
    }
    std::erase_if(numbers, [this](double number) { return number < low_ || number > high_; });
  } else if (const double rough = high_ / count - low_ / count; std::isnormal(rough)) {
    numbers = multiples(std::max(round_stride(rough), scale_ == Scale::Whole ? 1.0 : 0.0), low_, high_);
  }
  if (numbers.empty()) numbers = {low_};

  std::vector<Tick> ticks;
  const auto are_alike = [](const Tick& a, const Tick& b) { return a.label == b.label; };
  for (int digits = scale_ == Scale::Whole ? 12 : 5; digits <= 17; ++digits) {
    ticks.clear();
    for (const double number : numbers) ticks.push_back({place(number), detail::text("{:.{}g}", number + 0.0, digits)});
    if (std::ranges::adjacent_find(ticks, are_alike) == ticks.end()) break;
  }
  return ticks;
}

}  // namespace fulgur::tool
