#pragma once

#include <string_view>

namespace fulgur::detail {

/// Throws unless the Parquet file in `bytes` ends in a footer whose columns nest at most 100 levels deep. Arrow walks
/// them by recursion without a limit, and would overflow the stack. Its errors speak of "it".
void check_parquet_footer(std::string_view bytes);

}  // namespace fulgur::detail
