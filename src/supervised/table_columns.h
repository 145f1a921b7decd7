// Reads the inputs of a table as it was published, with text, dates and gaps: one number for each cell.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <fulgur/data/table.h>

namespace fulgur::detail {

/// How the cells of one column become numbers. A gap becomes NaN.
struct ColumnCode {
  /// A date becomes the days since 1970. Text becomes its place among the `categories`, or else a gap.
  enum class Kind { Number, Date, Text };

  Kind kind = Kind::Text;
  /// Each in its commonest spelling. A column of text that has none is left out, and so a table may lack it.
  std::vector<std::string> categories{};

  bool is_left_out() const { return kind == Kind::Text && categories.empty(); }
};

/// One for each of `columns`, from the cells of these `rows` alone. Says what it has found. The table's option
/// `missing` must be set.
std::vector<ColumnCode> learn_codes(const Table& table, const std::vector<std::string>& columns,
                                    const std::vector<std::string>& categorical, const std::vector<std::int64_t>& rows);

/// The doubles `[rows, columns]`. Throws for a cell that doesn't go with its column's code.
at::Tensor read_coded(const Table& table, const std::vector<std::string>& columns, const std::vector<ColumnCode>& codes,
                      bool tells_of_unknown);

/// A batch's `categories`.
std::vector<std::int64_t> category_counts(const std::vector<ColumnCode>& codes);

/// `Table::matrix` of doubles, with a further `remedy` in the error for a cell that is no number.
at::Tensor read_numbers(const Table& table, const std::vector<std::string>& columns, std::string_view remedy);

/// Throws if one of `numbers`, which were read from those columns, is infinite in 32 bits.
void check_finite(const Table& table, const std::vector<std::string>& columns, const at::Tensor& numbers);

/// Whether one of `names` is `column`. The table knows which spellings mean the same.
bool is_among(const Table& table, const std::string& column, const std::vector<std::string>& names);

}  // namespace fulgur::detail
