#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "config/merge.h"

namespace fulgur::detail {

inline constexpr int max_interpolation_depth = 32;

/// `layers` with OmegaConf's `${a.b}` and `${oc.env:NAME,default}` replaced. A reference gets the value of the last
/// layer that has one, in `section` or at its top, or else that in `defaults`.
std::vector<Layer> interpolated(std::span<const Layer> layers, const Value& defaults, std::string_view section);

/// `value` with each `${` in its texts written so that it reads back as it is.
Value escape_references(const Value& value);

}  // namespace fulgur::detail
