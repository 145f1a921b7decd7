#include "kernels/resampling.h"

#include <algorithm>

namespace fulgur::detail {
namespace {

float ratio(std::int64_t one, std::int64_t other) { return static_cast<float>(one) / static_cast<float>(other); }

}  // namespace

Resampling Resampling::transposed() const {
  Resampling other{outputs(), std::vector<std::vector<Tap>>(inputs)};
  for (std::int64_t output = 0; output < outputs(); ++output) {
    for (const Tap& tap : taps[output]) other.taps[tap.place].push_back({output, tap.weight});
  }
  return other;
}

// At other factors than these, LibTorch's own kernels don't agree on where a pixel ends.
std::optional<Resampling> nearest(std::int64_t inputs, std::int64_t outputs, std::optional<double> scale) {
  const std::int64_t factor = inputs > 0 ? outputs / inputs : 0;
  if (factor < 1 || factor > 8 || outputs != factor * inputs || (scale && *scale != static_cast<double>(factor)))
    return std::nullopt;
  Resampling map{inputs, {}};
  for (std::int64_t output = 0; output < outputs; ++output) map.taps.push_back({{output / factor, 1}});
  return map;
}

std::optional<Resampling> linear(std::int64_t inputs, std::int64_t outputs, std::optional<double> scale,
                                 bool aligns_corners) {
  if (inputs < 1 || outputs <= inputs || (scale && *scale <= 0)) return std::nullopt;
  float step = scale ? static_cast<float>(1 / *scale) : ratio(inputs, outputs);
  if (aligns_corners) step = ratio(inputs - 1, outputs - 1);
  const float centre = aligns_corners ? 0 : 0.5F;
  Resampling map{inputs, {}};
  for (std::int64_t output = 0; output < outputs; ++output) {
    const float source = std::max(step * (static_cast<float>(output) + centre) - centre, 0.F);
    const std::int64_t before = std::min(static_cast<std::int64_t>(source), inputs - 1);
    const float share = std::min(source - static_cast<float>(before), 1.F);
    map.taps.push_back({{before, 1 - share}, {std::min(before + 1, inputs - 1), share}});
  }
  return map;
}

std::optional<Resampling> average(const std::optional<Axis>& axis, bool counts_padding) {
  if (!axis) return std::nullopt;
  Resampling map{axis->input, std::vector<std::vector<Resampling::Tap>>(axis->output())};
  for (std::int64_t output = 0; output < map.outputs(); ++output) {
    const std::int64_t begin = std::max<std::int64_t>(axis->place(output, 0), 0);
    const std::int64_t end = std::min(axis->place(output, axis->filter), axis->input);
    for (std::int64_t place = begin; place < end; ++place)
      map.taps[output].push_back({place, ratio(1, counts_padding ? axis->filter : end - begin)});
  }
  return map;
}

}  // namespace fulgur::detail
