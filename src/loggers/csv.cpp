#include "loggers/csv.h"

#include <algorithm>
#include <string_view>

#include "formats/records.h"

namespace fulgur::detail {
namespace {

/// The lines up to the first that leaves no quote open. A log is read piece by piece, since it may be of any size.
std::string take_lines(std::istream& in) {
  std::string lines;
  bool is_open = false;
  for (std::string line; std::getline(in, line);) {
    lines += line;
    if (std::ranges::count(line, '"') % 2 == 1) is_open = !is_open;
    if (!is_open) return lines.erase(lines.find_last_not_of('\r') + 1) + '\n';
    if (!in.eof()) lines += '\n';
  }
  return is_open ? lines + '"' : lines;
}

std::vector<std::string> cells_in(std::string_view lines) {
  const Records records(lines, {.verbatim = true});
  if (records.size() != 1 || !records.problem().empty()) return {};
  std::vector<std::string> cells(records.width(0));
  for (std::size_t i = 0; i < cells.size(); ++i) cells[i] = records.cell(0, i);
  return cells;
}

}  // namespace

std::vector<std::string> read_record(std::istream& in) { return cells_in(take_lines(in)); }

std::vector<std::string> read_header(std::istream& in) {
  const std::string lines = take_lines(in);
  return cells_in(std::string_view(lines).substr(lines.starts_with("\uFEFF") ? 3 : 0));
}

std::string quoted_if_needed(const std::string& cell) {
  // Spreadsheets in some languages split at semicolons and tabs too.
  if (cell.find_first_of(",;\t\"\r\n") == std::string::npos) return cell;
  std::string quoted = "\"";
  for (const char letter : cell) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

std::string column_for(std::string key) {
  if (key.find_first_of("=+-@\t\r'") == 0) key.insert(key.begin(), '\'');
  return key;
}

std::string key_of_column(std::string column) {
  if (column.starts_with('\'') && column_for(column.substr(1)) == column) column.erase(0, 1);
  return column;
}

}  // namespace fulgur::detail
