#pragma once

// Which format a table has, and the way from its bytes to its cells.

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "formats/table_cells.h"

namespace fulgur::detail {

/// Whether `path` is meant as a table: by its extension, as a Parquet file of any name, or as a folder of those.
bool is_table_file(const std::filesystem::path& path);

/// The content tells the format. Given the `bytes` of a file that has been read already, `path` only names it. Its
/// errors start with the place in the file, or speak of "it".
std::unique_ptr<TableCells> read_cells(const std::filesystem::path& path, std::optional<std::string> bytes,
                                       const TableFileOptions& options);

}  // namespace fulgur::detail
