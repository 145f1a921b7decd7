#include "loggers/metrics_file.h"

#include <algorithm>
#include <fstream>
#include <set>
#include <utility>

#include "base/messages.h"
#include "base/zip.h"

namespace fulgur::detail {
namespace {

std::string quoted_if_needed(const std::string& column) {
  // Spreadsheets in some languages split at semicolons and tabs too.
  if (column.find_first_of(",;\t\"\r\n") == std::string::npos) return column;
  std::string cell = "\"";
  for (const char letter : column) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

std::string header_line(std::vector<std::string> columns) {
  std::ranges::transform(columns, columns.begin(), quoted_if_needed);
  return join(columns, ",") + '\n';
}

std::string row_line(const MetricsFile::Row& row, const std::vector<std::string>& columns) {
  std::string line;
  for (const std::string& column : columns) {
    if (const auto cell = row.find(column); cell != row.end()) line += cell->second;
    line += ',';
  }
  line.back() = '\n';
  return line;
}

}  // namespace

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

MetricsFile::MetricsFile(std::filesystem::path path) : path_(std::move(path)) {
  std::ifstream in(path_, std::ios::binary);
  columns_ = read_header(in);
  if (columns_.empty()) return;
  require(std::ranges::count(columns_, "step") == 1,
          "CSVLogger: can't add rows to {:?}, because its first line is not a comma-separated header with a \"step\" "
          "column. Move the file away, or choose another version.",
          path_.string());
}

void MetricsFile::append(const Row& row) {
  const auto is_known = [this](const auto& cell) { return std::ranges::binary_search(columns_, cell.first); };
  // A file from an earlier run is rewritten once too, which sorts its columns and ends its last line.
  if (!file_ || !std::ranges::all_of(row, is_known)) {
    std::set<std::string> columns(columns_.begin(), columns_.end());
    for (const auto& [column, cell] : row) columns.insert(column);
    rewrite({columns.begin(), columns.end()});
  }
  file_->write(row_line(row, columns_));
  written_.add(row);
}

std::string MetricsFile::column_for(std::string key) {
  if (key.find_first_of("=+-@\t\r'") == 0) key.insert(key.begin(), '\'');
  return key;
}

std::string MetricsFile::key_of(std::string column) {
  if (column.starts_with('\'') && column_for(column.substr(1)) == column) column.erase(0, 1);
  return column;
}

void MetricsFile::Mark::add(const Row& row) {
  for (const auto& [column, cell] : row)
    checksum = crc32_of(text("{}={};", column, cell), static_cast<std::uint32_t>(checksum));
  ++rows;
}

MetricsFile::Mark MetricsFile::mark() {
  if (!file_ && !columns_.empty()) rewrite(columns_);
  if (file_) file_->sync();
  return written_;
}

bool MetricsFile::rewind(const Mark& mark) {
  Mark found;
  const bool has_more = read_rows(mark.rows, [&](const Row& row) { found.add(row); });
  if (found != mark) return false;
  if (!has_more) return true;
  std::filesystem::path copy;
  for (int number = 0; copy.empty() || std::filesystem::exists(copy); ++number) {
    copy = path_.parent_path() / text("metrics.superseded_{}.csv", number);
  }
  std::filesystem::copy_file(path_, copy);
  rewrite(columns_, mark.rows);
  return true;
}

bool MetricsFile::read_rows(std::int64_t limit, const std::function<void(const Row&)>& visit) const {
  std::ifstream in(path_, std::ios::binary);
  require(in || !std::filesystem::exists(path_), "CSVLogger: can't read {:?}. Check its permissions.", path_.string());
  read_record(in);
  for (auto cells = read_record(in); !cells.empty(); cells = read_record(in)) {
    if (std::ranges::all_of(cells, &std::string::empty)) continue;
    if (limit-- == 0) return true;
    require(cells.size() <= columns_.size(),
            "CSVLogger: a row of {:?} has more cells than the header. Move the file away, or choose another version.",
            path_.string());
    Row row;
    for (std::size_t i = 0; i < cells.size(); ++i) {
      if (!cells[i].empty()) row[columns_[i]] = quoted_if_needed(cells[i]);
    }
    visit(row);
  }
  return false;
}

void MetricsFile::rewrite(std::vector<std::string> columns, std::int64_t limit) {
  std::ranges::sort(columns);
  file_.reset();
  written_ = {};
  replace_file(path_, [&](OutputFile& out) {
    std::string pending = header_line(columns);
    read_rows(limit, [&](const Row& row) {
      pending += row_line(row, columns);
      written_.add(row);
      if (pending.size() >= 1U << 16U) out.write(std::exchange(pending, {}));
    });
    out.write(pending);
  });
  columns_ = std::move(columns);
  file_.emplace(path_, OutputFile::Start::AtEnd);
}

}  // namespace fulgur::detail
