#pragma once

#include <memory>
#include <vector>

#include "formats/table_cells.h"

namespace fulgur::detail {

/// These `rows` of `all`. Each keeps its place in the file, for messages.
std::shared_ptr<const TableCells> chosen_cells(std::shared_ptr<const TableCells> all, std::vector<std::size_t> rows);

}  // namespace fulgur::detail
