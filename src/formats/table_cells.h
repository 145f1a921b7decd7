#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fulgur::detail {

/// Of a table's file, and of the text in it. As UTF-8, such a file has less than the 4 GiB that `Records` can hold.
inline constexpr std::uint64_t max_table_bytes = 2ULL << 30U;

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

/// The cells of a table, whatever its format. Each has the text that it would have in a CSV file, and `TableFile` says
/// what that means. The methods may be called from any thread.
class TableCells {
 public:
  /// What a format with types knows of a column.
  struct Type {
    /// Its numbers have a decimal point, whatever the table's text has.
    bool has_point = false;
    /// If set, its values, with NaN for a missing one. They spare the way through text.
    const double* numbers = nullptr;
    /// If not empty, what it holds in place of cells, such as "lists".
    std::string_view unreadable{};
  };

  virtual ~TableCells() = default;

  /// The number of rows.
  virtual std::size_t size() const = 0;
  /// One for each column, which is empty if the column has none.
  virtual const std::vector<std::string>& names() const = 0;
  virtual Type type(std::size_t /*column*/) const { return {}; }
  /// It lasts as long as the cells do.
  virtual std::string_view text_at(std::size_t row, std::size_t column) const = 0;
  /// How a user finds the cell's row, such as "line 7".
  virtual std::string place(std::size_t row, std::size_t column) const = 0;

  /// Whether the names come from a line that was taken for the header.
  virtual bool has_header_line() const { return false; }
  /// Whether the cells are set apart as they are in files with decimal commas.
  virtual bool suggests_decimal_comma() const { return false; }
  /// A quick look: beyond so many of a row's cells, none has a '.' or a ','.
  virtual std::size_t width_with_marks(std::size_t /*row*/) const { return names().size(); }
};

}  // namespace fulgur::detail
