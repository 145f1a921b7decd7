#pragma once

// From the bytes of a CSV file to its header and rows.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "formats/records.h"

namespace fulgur::detail {

/// `TableOptions`, without LibTorch.
struct TableFileOptions {
  std::vector<std::string> columns{};
  std::optional<char> decimal{};
  std::optional<char> delimiter{};
  bool keep_blank_rows = false;
  std::optional<double> missing{};
  std::optional<std::int64_t> skip_lines{};
  /// Whether the user can set the options above. Only then do errors suggest them.
  bool are_offered = true;
};

struct CsvLayout {
  /// Zero, if the file has a single column.
  char delimiter = 0;
  /// One for each column, which is empty if the column has none.
  std::vector<std::string> names;
  Records records;
  /// The records that are neither titles nor the header. None has more filled cells than there are names.
  std::vector<std::uint32_t> rows;
};

/// Its errors start with the place in the file, or speak of "it".
CsvLayout read_layout(std::string bytes, const TableFileOptions& options);

}  // namespace fulgur::detail
