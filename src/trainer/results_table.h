#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <fulgur/base/value.h>

namespace fulgur::detail {

/// A row for each key and a column for each loader; nothing if there are no values.
std::string results_table(std::string_view title, const std::vector<Scalars>& results);

}  // namespace fulgur::detail
