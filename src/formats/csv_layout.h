#pragma once

// From the text of a CSV file to its header and rows.

#include <memory>
#include <string>

#include "formats/table_cells.h"

namespace fulgur::detail {

/// The lines of `content` end in "\n". Its errors start with the place in the file, or speak of "it".
std::unique_ptr<TableCells> read_csv(std::string content, const TableFileOptions& options);

}  // namespace fulgur::detail
