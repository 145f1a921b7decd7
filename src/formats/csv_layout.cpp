#include "formats/csv_layout.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "base/messages.h"
#include "formats/numerals.h"
#include "formats/records.h"

namespace fulgur::detail {
namespace {

/// So many records tell the delimiter, and the header is one of them.
constexpr std::size_t sample_records = 50;

struct CsvLayout final : TableCells {
  std::size_t size() const override { return rows.size(); }
  const std::vector<std::string>& names() const override { return header; }
  std::string_view text_at(std::size_t row, std::size_t column) const override {
    return records.cell(rows[row], column);
  }
  std::string place(std::size_t row, std::size_t column) const override {
    return text("line {}", records.line(rows[row], column));
  }
  bool has_header_line() const override { return true; }
  /// Where the comma is the decimal mark, spreadsheets put semicolons or tabs between cells.
  bool suggests_decimal_comma() const override { return delimiter == ';' || delimiter == '\t'; }
  std::size_t width_with_marks(std::size_t row) const override {
    return has_mark(records.joined_cells(rows[row])) ? std::min(header.size(), records.width(rows[row])) : 0;
  }

  /// Zero, if the file has a single column.
  char delimiter = 0;
  std::vector<std::string> header;
  Records records;
  /// The records that are neither titles nor the header. None has more filled cells than there are names.
  std::vector<std::uint32_t> rows;
};

void drop_line(std::string_view& text) { text.remove_prefix(std::min(text.find('\n'), text.size() - 1) + 1); }

std::vector<std::string> names_in(const Records& records, std::size_t record) {
  std::vector<std::string> names(records.width(record));
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = trim_cell(records.cell(record, i));
  return names;
}

/// Whether it has only numbers, other than ones that count up by 1, as years and pandas' default names do.
bool looks_like_data(std::vector<std::string> names) {
  std::erase_if(names, is_missing_cell);
  const auto skips = [](const std::string& one, const std::string& next) {
    return parse_numeral<double>(one, '.') != parse_numeral<double>(next, '.').value_or(0) - 1;
  };
  if (names.size() == 1) return names[0] != "0" && is_numeral(names[0]);
  return std::ranges::all_of(names, is_numeral) && std::ranges::adjacent_find(names, skips) != names.end();
}

/// The first record that is no title.
std::size_t find_header(const Records& records) {
  for (std::size_t record = 0; record < std::min(records.size(), sample_records); ++record) {
    if (records.filled_width(record) > 1) return looks_like_data(names_in(records, record)) ? 0 : record;
  }
  return 0;
}

/// R's `write.table` begins each row with a name of its own, for which the header has no cell.
bool has_row_names(const Records& records, std::size_t header) {
  std::set<std::string_view> names;
  for (std::size_t record = header + 1; record < records.size(); ++record) {
    const std::string_view name = records.cell(record, 0);
    // A decimal comma without quotes makes a row one cell too long as well.
    const bool is_a_name = !name.empty() && (!is_numeral(name) || name == std::to_string(record - header));
    if (records.width(record) != records.width(header) + 1 || !is_a_name || !names.insert(name).second) return false;
  }
  const auto is_too_long = [&](std::size_t record) { return records.filled_width(record) > records.width(header); };
  return names.size() > 1 && std::ranges::any_of(std::views::iota(header + 1, records.size()), is_too_long);
}

/// How many of the records have several cells, and no more than the header.
std::size_t count_fitting(const Records& sample, bool may_have_titles) {
  if (sample.size() == 0) return 0;
  const std::size_t header = may_have_titles ? find_header(sample) : 0;
  const std::size_t row_names = has_row_names(sample, header) ? 1 : 0;
  const auto fits = [&](std::size_t record) {
    return sample.width(record) > 1 && sample.filled_width(record) <= sample.width(header) + row_names;
  };
  if (!fits(header)) return 0;
  std::size_t count = 0;
  for (std::size_t record = header; record < sample.size(); ++record) count += fits(record) ? 1 : 0;
  // A few cells of a single column may well have a semicolon in them.
  return header == 0 || (count > 1 && 2 * count > sample.size() - header) ? count : 0;
}

/// The comma comes last, because it is the one that also occurs in numbers.
char find_delimiter(std::string_view text, bool may_have_titles) {
  char best = 0;
  std::size_t most = 0;
  for (const char delimiter : {'\t', ';', '|', ','}) {
    const Records sample(text, {.delimiter = delimiter, .max_records = sample_records});
    if (const std::size_t count = count_fitting(sample, may_have_titles); count > most) {
      best = delimiter;
      most = count;
    }
  }
  return best;
}

/// Whether a file that was said to have no header has one after all.
bool has_most_of(const std::vector<std::string>& header, const std::vector<std::string>& columns) {
  std::set<std::string> names;
  for (const std::string& name : header) names.insert(lowercase(name));
  const auto is_in_header = [&](const std::string& column) { return names.contains(lowercase(column)); };
  return 2 * std::ranges::count_if(columns, is_in_header) > std::ssize(columns);
}

/// Files that were joined end to end have their header several times.
bool repeats(const Records& records, std::size_t record, const std::vector<std::string>& names) {
  const auto same = [&](std::size_t column) { return trim_cell(records.cell(record, column)) == names[column]; };
  return names.size() > 1 && std::ranges::all_of(std::views::iota(std::size_t{0}, names.size()), same);
}

void find_rows(CsvLayout& layout, const TableFileOptions& options) {
  const Records& records = layout.records;
  require(records.size() > 0, "it is empty. Check the path{}.", options.skip_lines ? " and skip_lines" : "");
  const std::size_t header = options.skip_lines ? 0 : find_header(records);
  layout.header = names_in(records, header);
  const bool has_header = options.columns.empty() || has_most_of(layout.header, options.columns);
  if (!has_header) layout.header = options.columns;
  require(!options.columns.empty() || !looks_like_data(layout.header),
          "line {} has only numbers, and so is no header. Add one{}.", records.line(header),
          options.are_offered ? ", or give the names as the option columns" : "");

  if (has_header && has_row_names(records, header)) layout.header.emplace(layout.header.begin());
  layout.rows.reserve(records.size());
  for (std::size_t record = has_header ? header + 1 : 0; record < records.size(); ++record) {
    const std::size_t width = records.filled_width(record);
    if (width > layout.header.size()) {
      fail(
          "line {}, column {}: this row has {} cells, and {} has {} names. Put quotes round a cell that holds {:?}, or "
          "{}.",
          records.line(record, width - 1), width, width,
          has_header ? text("the header on line {}", records.line(header)) : "the option columns", layout.header.size(),
          layout.delimiter, options.are_offered ? "set delimiter or skip_lines" : "remove the row");
    }
    if (!has_header || !repeats(records, record, layout.header))
      layout.rows.push_back(static_cast<std::uint32_t>(record));
  }
  // Spreadsheets pad a table with such rows. They are data only if something can stand for their cells.
  while (!options.missing && !layout.rows.empty() && records.filled_width(layout.rows.back()) == 0)
    layout.rows.pop_back();
}

}  // namespace

std::unique_ptr<TableCells> read_csv(std::string content, const TableFileOptions& options) {
  std::string_view rest = content;
  std::optional<char> delimiter = options.delimiter;
  std::int64_t skipped = 0;
  // Excel's way to state the delimiter.
  const bool states_delimiter = rest.starts_with("sep=") && rest.find('\n') == 5;
  if (states_delimiter && !delimiter) delimiter = rest[4];
  for (; skipped < options.skip_lines.value_or(states_delimiter ? 1 : 0) && !rest.empty(); ++skipped) drop_line(rest);

  CsvLayout layout;
  layout.delimiter = delimiter ? *delimiter : find_delimiter(rest, !options.skip_lines);
  content.erase(0, content.size() - rest.size());
  layout.records = Records::in_place_of(
      std::move(content),
      {.delimiter = layout.delimiter, .first_line = skipped + 1, .keeps_blank = options.keep_blank_rows});
  require(layout.records.problem().empty(), "{}", layout.records.problem());
  find_rows(layout, options);
  return std::make_unique<CsvLayout>(std::move(layout));
}

}  // namespace fulgur::detail
