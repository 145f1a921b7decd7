#include "loggers/csv.h"

#include <string_view>

namespace fulgur::detail {

std::vector<std::string> read_record(std::istream& in) {
  if (in.peek() == std::istream::traits_type::eof()) return {};
  std::vector<std::string> cells(1);
  bool quoted = false;
  for (char letter = 0; in.get(letter) && (quoted || letter != '\n');) {
    if (letter == '"' && quoted && in.peek() == '"') {
      cells.back() += static_cast<char>(in.get());
    } else if (letter == '"') {
      quoted = !quoted;
    } else if (letter == ',' && !quoted) {
      cells.emplace_back();
    } else if (letter != '\r' || quoted) {
      cells.back() += letter;
    }
  }
  return cells;
}

std::vector<std::string> read_header(std::istream& in) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  std::vector<std::string> columns = read_record(in);
  if (!columns.empty() && columns.front().starts_with(byte_order_mark))
    columns.front().erase(0, byte_order_mark.size());
  return columns;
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
