#pragma once

#include <string>
#include <string_view>

#include <fulgur/base/value.h>

namespace fulgur::detail {

/// Keys come out sorted. Throws if `text` is not JSON or nests deeper than `max_depth`.
Value parse_json(std::string_view text, int max_depth);

/// On one line unless `indent` is given. NaN and infinities become null, and bytes that aren't UTF-8 become U+FFFD.
std::string to_json(const Value& value, int indent = -1);

}  // namespace fulgur::detail
