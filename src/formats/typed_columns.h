#pragma once

// The cells of formats that have types, held column by column.

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/table_cells.h"

namespace fulgur::detail {

/// A small file can stand for any number of cells, since these formats leave out gaps or repeats.
inline constexpr std::uint64_t max_table_cells = 250'000'000;
inline constexpr std::uint64_t max_table_columns = 100'000;

/// Throws if a table is past a limit. Its errors speak of "it".
void require_table_fits(std::uint64_t rows, std::uint64_t columns, std::uint64_t bytes_of_text = 0);

/// A column's cells, as numbers while all are numbers of one kind, and otherwise as text.
class TypedColumn {
 public:
  /// Each kind of number has its spelling: `True`, `1`, and `1.0` with the digits of a float or of a double.
  enum class Kind { Text, Flag, Whole, Float, Double };

  TypedColumn() = default;
  /// NaN is a missing value.
  TypedColumn(Kind kind, std::vector<double> numbers) : kind_(kind), numbers_(std::move(numbers)) {}
  /// All text, and where each cell of it ends.
  TypedColumn(std::string_view letters, std::vector<std::uint32_t> ends) : letters_(letters), ends_(std::move(ends)) {}

  Kind kind() const { return kind_; }
  std::size_t size() const { return kind_ == Kind::Text ? ends_.size() : numbers_.size(); }
  std::size_t bytes_of_text() const { return letters_.size(); }
  /// Whether it is what pandas or Dask store for an index that has no name.
  bool is_unnamed_index() const;
  bool is_empty_at(std::size_t row) const;
  /// Empty for text.
  std::span<const double> numbers() const { return numbers_; }
  /// The same cells as text.
  TypedColumn spelt_out() const;

  /// These three are for text.
  std::string_view text_at(std::size_t row) const;
  void add(std::string_view cell);
  void pad_to(std::size_t rows) { ends_.resize(rows, static_cast<std::uint32_t>(letters_.size())); }

  /// Adds the cells of `rest`. It makes room for as many as are `expected` in the end.
  void append(const TypedColumn& rest, std::size_t expected = 0);
  /// Drops all other rows than these, which ascend. The others must be empty.
  void keep(std::span<const std::uint32_t> rows);

  std::string name;
  /// As in `TableCells::Type`. An unreadable column needs no cells.
  bool has_point = false;
  std::string unreadable;

 private:
  Kind kind_ = Kind::Text;
  std::vector<double> numbers_;
  std::string letters_;
  std::vector<std::uint32_t> ends_;
};

struct TypedColumns {
  std::vector<TypedColumn> columns{};
  std::size_t rows = 0;
  /// As in `TableCells`.
  std::function<std::string(std::size_t row)> place{};
};

/// As from a CSV file, rows whose cells are all empty and an index of pandas that has no name are left out.
std::unique_ptr<TableCells> cells_of(TypedColumns table, const TableFileOptions& options);

}  // namespace fulgur::detail
