#include "formats/records.h"

#include <algorithm>

#define BOOST_PARSER_DISABLE_TRACE
#include <boost/parser/parser.hpp>

#include "base/text.h"

namespace fulgur::detail {

std::string_view trim_cell(std::string_view cell) {
  const auto is_visible = [](char letter) { return letter > ' ' && letter <= '~'; };
  if (cell.empty() || (is_visible(cell.front()) && is_visible(cell.back()))) return cell;
  for (std::size_t before = 0; before != cell.size();) {
    before = cell.size();
    cell = trim(cell);
    for (const std::string_view space : {"\u00A0", "\u202F", "\u200B", "\uFEFF"}) {
      if (cell.starts_with(space)) cell.remove_prefix(space.size());
      if (cell.ends_with(space)) cell.remove_suffix(space.size());
    }
  }
  return cell;
}

Records::Records(std::string_view text, const Options& options) {
  namespace bp = boost::parser;
  const char delimiter = options.delimiter;
  std::string_view content;
  bool is_quoted = false;
  const auto note = [&](bool quoted) {
    return [&, quoted](auto& context) {
      content = {bp::_attr(context).begin(), bp::_attr(context).end()};
      is_quoted = quoted;
    };
  };
  const auto keep = [&](auto& /*context*/) {
    add_cell(is_quoted || options.verbatim ? content : trim_cell(content), is_quoted);
  };

  const auto padding = *(bp::lit(' ') - delimiter);
  const auto cell_end = bp::lit(delimiter) | '\n' | bp::eoi;
  const auto quoted = padding >> '"' >> bp::raw[*(bp::lit("\"\"") | (bp::char_ - '"'))][note(true)] >> '"' >> padding;
  // Many programs write TSV without quoting, so there a quote that encloses no whole cell is just a letter.
  const auto is_tsv = [&](auto& /*context*/) { return delimiter == '\t'; };
  const auto bare = (bp::eps(is_tsv) | !(padding >> '"')) >> bp::raw[*(bp::char_ - delimiter - '\n')][note(false)];
  const auto record = (((quoted >> &cell_end) | bare)[keep] % delimiter) >> (bp::lit('\n') | bp::eoi);

  std::int64_t next_line = options.first_line;
  for (const auto* next = text.begin(); next != text.end() && size() < options.max_records;) {
    const auto* const start = next;
    starts_.push_back({static_cast<std::uint32_t>(offsets_.size() - 1), static_cast<std::uint32_t>(next_line)});
    if (!bp::prefix_parse(next, text.end(), bp::omit[record])) {
      const std::size_t column = width(size() - 1);
      problem_ = detail::text(
          "line {}, column {}: the quote that opens this cell is not closed at the cell's end. Close it, and write a "
          "quote within a cell twice.",
          line(size() - 1, column), column + 1);
      drop_last_record();
      return;
    }
    const bool is_kept = options.verbatim || (options.keeps_blank && size() > 1 && width(size() - 1) > 1);
    if (!is_kept && filled_width(size() - 1) == 0) drop_last_record();
    next_line += std::count(start, next, '\n');
  }
}

void Records::add_cell(std::string_view content, bool quoted) {
  for (std::size_t quote = 0; quoted && (quote = content.find('"')) != std::string_view::npos;) {
    cells_ += content.substr(0, quote + 1);
    content.remove_prefix(quote + 2);
  }
  cells_ += content;
  offsets_.push_back(static_cast<std::uint32_t>(cells_.size()));
}

void Records::drop_last_record() {
  offsets_.resize(starts_.back().cell + 1);
  cells_.resize(offsets_.back());
  starts_.pop_back();
}

std::size_t Records::width(std::size_t record) const {
  return (record + 1 < size() ? starts_[record + 1].cell : offsets_.size() - 1) - starts_[record].cell;
}

std::size_t Records::filled_width(std::size_t record) const {
  std::size_t count = width(record);
  while (count > 0 && trim_cell(cell(record, count - 1)).empty()) --count;
  return count;
}

std::string_view Records::cell(std::size_t record, std::size_t column) const {
  if (column >= width(record)) return {};
  const std::size_t index = starts_[record].cell + column;
  return {cells_.data() + offsets_[index], offsets_[index + 1] - offsets_[index]};
}

std::int64_t Records::line(std::size_t record, std::size_t column) const {
  std::int64_t line = starts_[record].line;
  for (std::size_t earlier = 0; earlier < column; ++earlier) line += std::ranges::count(cell(record, earlier), '\n');
  return line;
}

}  // namespace fulgur::detail
