#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

namespace fulgur {

struct TableOptions {
  /// The names of the columns, for a file without a header.
  std::vector<std::string> columns{};
  /// What comes before a number's fraction: '.' or ','. Unset, the file's numbers have to show it.
  std::optional<char> decimal{};
  /// What stands between cells. Unset, it is the comma, semicolon, tab or bar that the file's first lines have.
  std::optional<char> delimiter{};
  /// Count a row whose cells are all empty, as prediction does, which has an answer for each row.
  bool keep_blank_rows = false;
  /// The number for a cell that is empty or says ?, NA, N/A, NaN, None or null. Unset, such a cell is an error.
  std::optional<double> missing{};
  /// Lines to leave out at the top. Unset, only titles are: lines with a single cell, above a header with several.
  std::optional<std::int64_t> skip_lines{};
};

/// A file of CSV, TSV, JSON Lines or Parquet, whose columns become tensors by their names. It may be gzipped, or be a
/// folder of Parquet files. Copies are cheap and share the cells.
///
/// An error about a cell gives its line or row, and its column.
class Table {
 public:
  explicit Table(const std::filesystem::path& path, const TableOptions& options = {});

  /// The number of rows, without the header and blank rows.
  std::int64_t size() const;
  /// The names of the columns, in the file's order. Columns without a name are left out.
  const std::vector<std::string>& columns() const;
  /// Whether `name` is one of them. Case matters only if several columns differ in nothing else.
  bool has(std::string_view name) const;

  /// Which of the file's columns has that name, counted from 0. Throws unless exactly one has.
  std::int64_t position(std::string_view name) const;

  /// The numbers of a column, with the shape `[size()]`. For an integer `dtype`, each must be whole and fit.
  at::Tensor column(std::string_view name, at::ScalarType dtype = at::kFloat) const;
  /// Those of several columns, with the shape `[size(), names.size()]`.
  at::Tensor matrix(const std::vector<std::string>& names, at::ScalarType dtype = at::kFloat) const;
  /// Throws if a column has a missing cell, whatever the option `missing` says. Ask that of a target.
  void check_filled(std::string_view name) const;
  /// The rows in which a column has no number, or if it is text no class.
  std::vector<std::int64_t> missing_rows(std::string_view name) const;
  /// The table that is left without these `rows`. Its errors still give the file's lines.
  Table without_rows(const std::vector<std::int64_t>& rows) const;
  /// The cells of a column as text, such as ids.
  std::vector<std::string> strings(std::string_view name) const;

  /// The different cells of a column, sorted: by value if all are numbers, and otherwise as text.
  std::vector<std::string> classes(std::string_view name) const;
  /// For each cell of a column, its position in `classes`, as `int64`. Pass the training table's classes to the other
  /// tables too, so that all number them alike.
  at::Tensor labels(std::string_view name, const std::vector<std::string>& classes) const;

  /// Where a cell is, for messages of your own: `"train.csv", line 7, column 3 ("age")`.
  std::string where(std::int64_t row, std::string_view name) const;

 private:
  struct Content;
  std::shared_ptr<const Content> content_;
};

}  // namespace fulgur
