#include "formats/typed_columns.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "base/messages.h"
#include "formats/records.h"
#include "port/port.h"

namespace fulgur::detail {
namespace {

/// As Python prints it, and so as pandas writes it into a CSV file.
std::string spelling_of(double number, TypedColumn::Kind kind) {
  if (std::isnan(number)) return {};
  if (kind == TypedColumn::Kind::Flag) return number == 0 ? "False" : "True";
  if (kind == TypedColumn::Kind::Whole) return std::to_string(static_cast<std::int64_t>(number));
  const std::string digits =
      kind == TypedColumn::Kind::Float ? text("{}", static_cast<float>(number)) : text("{}", number);
  return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
}

/// Growing step by step would touch twice the memory, and fresh memory is slow.
template <class Item>
void reserve_to_fill(std::vector<Item>& items, std::size_t count) {
  if (items.capacity() >= count) return;
  items.reserve(count);
  port::prepare_to_fill(items.data(), count * sizeof(Item));
}

class TypedCells final : public TableCells {
 public:
  TypedCells(TypedColumns table, bool keeps_blank_rows) : table_(std::move(table)), spellings_(table_.columns.size()) {
    for (const TypedColumn& column : table_.columns)
      names_.emplace_back(column.is_unnamed_index() ? "" : trim_cell(column.name));
    if (!keeps_blank_rows) drop_blank_rows();
  }

  std::size_t size() const override { return table_.rows; }
  const std::vector<std::string>& names() const override { return names_; }

  Type type(std::size_t column) const override {
    const TypedColumn& cells = table_.columns[column];
    const bool has_numbers = cells.kind() != TypedColumn::Kind::Text;
    return {.has_point = has_numbers || cells.has_point,
            .numbers = has_numbers ? cells.numbers().data() : nullptr,
            .unreadable = cells.unreadable};
  }

  std::string_view text_at(std::size_t row, std::size_t column) const override {
    const TypedColumn& cells = table_.columns[column];
    if (!cells.unreadable.empty() || cells.is_empty_at(row)) return {};
    if (cells.kind() == TypedColumn::Kind::Text) return cells.text_at(row);
    Spelling& spelling = spellings_[column];
    std::call_once(spelling.made, [&] { spelling.cells = cells.spelt_out(); });
    return spelling.cells.text_at(row);
  }

  std::string place(std::size_t row, std::size_t /*column*/) const override {
    return table_.place(kept_rows_.empty() ? row : kept_rows_[row]);
  }

 private:
  /// The text of a column of numbers, which few need.
  struct Spelling {
    std::once_flag made;
    TypedColumn cells;
  };

  void drop_blank_rows() {
    const auto is_blank = [&](std::size_t row) {
      const auto is_empty = [&](const TypedColumn& column) {
        return column.unreadable.empty() && column.is_empty_at(row);
      };
      return std::ranges::all_of(table_.columns, is_empty);
    };
    std::size_t first_blank = 0;
    while (first_blank < size() && !is_blank(first_blank)) ++first_blank;
    if (first_blank == size()) return;
    for (std::uint32_t row = 0; row < size(); ++row) {
      if (!is_blank(row)) kept_rows_.push_back(row);
    }
    for (TypedColumn& column : table_.columns) column.keep(kept_rows_);
    table_.rows = kept_rows_.size();
  }

  TypedColumns table_;
  std::vector<std::string> names_;
  /// Empty if all are.
  std::vector<std::uint32_t> kept_rows_;
  mutable std::vector<Spelling> spellings_;
};

}  // namespace

void require_table_fits(std::uint64_t rows, std::uint64_t columns, std::uint64_t bytes_of_text) {
  require(columns <= max_table_columns, "it has more than {} columns, which is the limit. Save such data as arrays.",
          max_table_columns);
  require(rows <= max_table_cells / std::max<std::uint64_t>(columns, 1),
          "it has more than {} cells, which is the limit. Save data of that size as arrays.", max_table_cells);
  require(bytes_of_text <= max_table_bytes,
          "its cells have more than {} GiB, which is the limit. Leave out the columns that you don't need.",
          max_table_bytes >> 30U);
}

bool TypedColumn::is_unnamed_index() const {
  return (name.starts_with("__index_level_") && name.ends_with("__")) || name == "__null_dask_index__";
}

bool TypedColumn::is_empty_at(std::size_t row) const {
  return kind_ == Kind::Text ? text_at(row).empty() : std::isnan(numbers_[row]);
}

TypedColumn TypedColumn::spelt_out() const {
  if (kind_ == Kind::Text) return *this;
  TypedColumn spelt;
  spelt.name = name;
  spelt.has_point = true;
  spelt.ends_.reserve(size());
  for (const double number : numbers_) spelt.add(spelling_of(number, kind_));
  return spelt;
}

std::string_view TypedColumn::text_at(std::size_t row) const {
  const std::uint32_t start = row == 0 ? 0 : ends_[row - 1];
  return {letters_.data() + start, ends_[row] - start};
}

void TypedColumn::add(std::string_view cell) {
  require_table_fits(0, 0, letters_.size() + cell.size());
  letters_ += cell;
  ends_.push_back(static_cast<std::uint32_t>(letters_.size()));
}

void TypedColumn::append(const TypedColumn& rest, std::size_t expected) {
  if (unreadable.empty()) unreadable = rest.unreadable;
  if (!unreadable.empty() || rest.size() == 0) return;
  if (size() == 0) kind_ = rest.kind_;
  if (kind_ != rest.kind_) {
    if (kind_ != Kind::Text) *this = spelt_out();
    return append(rest.spelt_out(), expected);
  }
  has_point = has_point || rest.has_point;
  if (kind_ != Kind::Text) {
    reserve_to_fill(numbers_, expected);
    numbers_.insert(numbers_.end(), rest.numbers_.begin(), rest.numbers_.end());
    return;
  }
  require_table_fits(0, 0, letters_.size() + rest.letters_.size());
  // The first cells are a guess at the others.
  if (size() == 0)
    letters_.reserve(std::min<std::size_t>(max_table_bytes, rest.letters_.size() * expected / rest.size() * 5 / 4));
  reserve_to_fill(ends_, expected);
  for (const std::uint32_t end : rest.ends_) ends_.push_back(static_cast<std::uint32_t>(letters_.size() + end));
  letters_ += rest.letters_;
}

void TypedColumn::keep(std::span<const std::uint32_t> rows) {
  const auto keep_of = [&](auto& items) {
    for (std::size_t i = 0; i < rows.size(); ++i) items[i] = items[rows[i]];
    items.resize(rows.size());
  };
  if (kind_ == Kind::Text) return keep_of(ends_);
  keep_of(numbers_);
}

std::unique_ptr<TableCells> cells_of(TypedColumns table, const TableFileOptions& options) {
  require(!table.columns.empty(), "it has no columns. Check the path, and that it was written whole.");
  return std::make_unique<TypedCells>(std::move(table), options.keep_blank_rows);
}

}  // namespace fulgur::detail
