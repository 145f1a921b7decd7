#pragma once

#include <cstdint>
#include <optional>

#include <c10/util/ArrayRef.h>

namespace fulgur::detail {

/// How a filter or a pool's window slides along the height or the width of an image.
struct Axis {
  std::int64_t input;
  std::int64_t filter;
  std::int64_t stride;
  std::int64_t padding;
  std::int64_t dilation = 1;

  /// Where a tap of the filter lies for an output. It is outside of the input if that is padding.
  std::int64_t place(std::int64_t output, std::int64_t tap) const { return output * stride + tap * dilation - padding; }
  bool contains(std::int64_t place) const { return place >= 0 && place < input; }
  /// How many places so many outputs reach over.
  std::int64_t span(std::int64_t outputs) const { return (outputs - 1) * stride + (filter - 1) * dilation + 1; }
  std::int64_t output() const { return (input + 2 * padding - span(1)) / stride + 1; }
  bool is_valid() const {
    return input > 0 && filter > 0 && stride > 0 && padding >= 0 && dilation > 0 && span(1) <= input + 2 * padding;
  }
};

/// The axis `dim`, 0 or 1, of a pool's arguments. None if they are wrong, or if `ceil_mode` would add an output.
inline std::optional<Axis> pool_axis(std::size_t dim, std::int64_t input, c10::IntArrayRef window,
                                     c10::IntArrayRef stride, c10::IntArrayRef padding, bool ceil_mode) {
  if (stride.empty()) stride = window;
  for (const c10::IntArrayRef one : {window, stride, padding}) {
    if (one.size() != 1 && one.size() != 2) return std::nullopt;
  }
  const auto at = [&](c10::IntArrayRef one) { return one[dim % one.size()]; };
  const Axis axis{input, at(window), at(stride), at(padding)};
  if (!axis.is_valid() || 2 * axis.padding > axis.filter) return std::nullopt;
  return !ceil_mode || axis.span(axis.output()) == input + 2 * axis.padding ? std::optional(axis) : std::nullopt;
}

}  // namespace fulgur::detail
