#include "libtorch/models/shifts.h"

#include <algorithm>
#include <array>

namespace fulgur::detail {
namespace {

constexpr auto ops_that_read_no_values =
    std::to_array<std::string_view>({"size", "sym_size", "dim", "device", "dtype", "_assert_tensor_metadata"});
constexpr auto ops_that_keep_columns = std::to_array<std::string_view>(
    {"alias", "clone", "constant_pad_nd", "contiguous", "long", "pad", "to", "_to_copy"});

}  // namespace

bool Shifts::is_shifted(const std::string& tensor) const {
  bool is_read = false;
  for (auto [entry, end] = uses_.equal_range(tensor); entry != end; ++entry) {
    const auto& [op, result, dim, start] = entry->second;
    if (std::ranges::count(ops_that_read_no_values, op) > 0) continue;
    const bool cuts_first = op == "slice" && (dim == 1 || dim == -1) && start == 1;
    const bool keeps_columns = std::ranges::count(ops_that_keep_columns, op) > 0 || (op == "slice" && dim == 0);
    if (!cuts_first && (!keeps_columns || !is_shifted(result))) return false;
    is_read = true;
  }
  return is_read;
}

}  // namespace fulgur::detail
