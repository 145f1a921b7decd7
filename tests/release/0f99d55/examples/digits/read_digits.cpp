#include "read_digits.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <fstream>
#include <numeric>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

constexpr std::size_t pixels = 64;

/// A line's cells in small letters, without quotes or blanks round them, and without the empty ones at its end.
using Row = std::vector<std::string>;

std::vector<Row> read_rows(const std::filesystem::path& file) {
  std::ifstream in(file);
  if (!in) throw std::runtime_error(file.string() + ": can't be read. Check the path.");
  std::vector<Row> rows{Row(1)};
  for (char letter = 0; in.get(letter);) {
    if (letter == '\n' || (letter == '\r' && in.peek() != '\n')) {
      rows.emplace_back(1);
    } else if (letter == ',' || letter == ';' || letter == '\t') {
      rows.back().emplace_back();
    } else if (letter != '"' && letter != '\r' && (letter != ' ' || !rows.back().back().empty())) {
      rows.back().back() += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    }
  }
  if (rows[0][0].starts_with("\xEF\xBB\xBF")) rows[0][0].erase(0, 3);
  for (Row& row : rows) {
    for (std::string& cell : row) cell.erase(cell.find_last_not_of(' ') + 1);
    while (!row.empty() && row.back().empty()) row.pop_back();
  }
  return rows;
}

/// Where `header` has the pixels, and then the label.
std::vector<std::size_t> find_columns(const Row& header, const std::filesystem::path& file) {
  std::vector<std::size_t> columns;
  for (std::size_t i = 0; i <= pixels; ++i) {
    const std::string name = i < pixels ? "pixel" + std::to_string(i) : "label";
    columns.push_back(std::ranges::find(header, name) - header.begin());
    if (columns.back() == header.size()) throw std::runtime_error(file.string() + ": the header lacks " + name + '.');
  }
  return columns;
}

/// Adds a row's 65 numbers to `table`, and returns whether it had them.
bool add_digit(const Row& row, const std::vector<std::size_t>& columns, std::vector<float>& table) {
  for (const std::size_t column : columns) {
    std::istringstream cell(column < row.size() ? row[column] : "");
    float& number = table.emplace_back();
    if (!(cell >> number) || !cell.eof() || number < 0 || number > 16) return false;
  }
  return table.back() <= 9 && table.back() == std::floor(table.back());
}

}  // namespace

Digits read_digits(const std::filesystem::path& file) {
  const std::vector<Row> rows = read_rows(file);
  const auto header = std::ranges::find_if(rows, [](const Row& row) { return std::ranges::count(row, "pixel0") > 0; });
  const bool has_header = header != rows.end();
  std::vector<std::size_t> columns(pixels + 1);
  std::iota(columns.begin(), columns.end(), 0);
  if (has_header) columns = find_columns(*header, file);

  std::vector<float> table;
  for (auto row = has_header ? header + 1 : rows.begin(); row != rows.end(); ++row) {
    if (row->empty()) continue;
    if (row->size() > (has_header ? header->size() : columns.size()) || !add_digit(*row, columns, table)) {
      throw std::runtime_error(file.string() + ":" + std::to_string(row - rows.begin() + 1) +
                               ": expected 64 pixels from 0 to 16 and a label from 0 to 9, as in digits.csv");
    }
  }
  if (table.empty()) throw std::runtime_error(file.string() + ": found no digits. Use examples/digits/digits.csv.");
  const torch::Tensor all = torch::tensor(table).view({-1, pixels + 1});
  return {.pixels = all.narrow(1, 0, pixels) / 16, .label = all.select(1, pixels).to(torch::kLong)};
}
