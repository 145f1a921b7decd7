#include "supervised/moments.h"

#include <cmath>

#include "base/messages.h"

namespace fulgur::detail {

// Chan's formula, which loses no digits to a large mean.
void Moments::add(const Moments& other) {
  if (other.count == 0) return;
  const double distance = other.mean - mean;
  const double share = other.count / (count + other.count);
  squares += other.squares + distance * distance * count * share;
  mean += distance * share;
  count += other.count;
}

bool Moments::varies() const { return deviation() > 1e-12 * std::abs(mean); }

double Moments::deviation() const { return count > 0 ? std::sqrt(squares / count) : 0; }

std::vector<Moments> moments_of(const at::Tensor& values) {
  if (values.numel() == 0) return {};
  const std::int64_t channels = values.dim() < 2 ? 1 : values.size(1);
  const std::int64_t run = values.dim() < 2 ? 1 : values.numel() / values.size(0) / channels;
  const at::Tensor numbers = values.to(at::kCPU).to(at::kDouble).contiguous();
  // Until the end, a mean is the channel's first value, from which the others are measured.
  std::vector<Moments> all(channels);
  std::vector<double> sums(channels);
  const auto* next = numbers.const_data_ptr<double>();
  for (const double* const end = next + numbers.numel(); next != end;) {
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      Moments& own = all[channel];
      for (const double value : std::span(std::exchange(next, next + run), run)) {
        if (!std::isfinite(value)) continue;
        if (own.count == 0) own.mean = value;
        own.count += 1;
        sums[channel] += value - own.mean;
        own.squares += (value - own.mean) * (value - own.mean);
      }
    }
  }
  for (std::int64_t channel = 0; channel < channels; ++channel) {
    Moments& own = all[channel];
    if (own.count == 0) continue;
    own.mean += sums[channel] / own.count;
    own.squares = std::max(own.squares - sums[channel] * sums[channel] / own.count, 0.0);
  }
  return all;
}

void add_moments(std::vector<Moments>& sum, const std::vector<Moments>& more) {
  if (sum.empty()) sum.resize(more.size());
  require(more.empty() || more.size() == sum.size(),
          "SupervisedModule: an array has the size {} in its second dimension, and had {} before. Normalization takes "
          "that dimension for the features or channels, so give it one size, or turn model.normalize off.",
          more.size(), sum.size());
  for (std::size_t channel = 0; channel < more.size(); ++channel) sum[channel].add(more[channel]);
}

}  // namespace fulgur::detail
