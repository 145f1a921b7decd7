#include "formats/records.h"

#include <algorithm>
#include <optional>

#include "base/text.h"
#include "port/port.h"

namespace fulgur::detail {
namespace {

constexpr std::size_t nowhere = std::string_view::npos;

/// Hands out the cells of a text one by one. It leaves the searching to `memchr`, which goes by many bytes at a time.
class Scanner {
 public:
  struct Cell {
    /// Without the quotes round it. Those within it are still doubled.
    std::string_view content;
    bool is_quoted = false;
    bool has_quotes = false;
  };

  Scanner(std::string_view text, char delimiter) : text_(text), delimiter_(delimiter), line_end_(line_end_from(0)) {}

  bool is_at_end() const { return next_ >= text_.size(); }

  /// Nothing, if a quote opens the cell and doesn't close it.
  std::optional<Cell> cell() {
    if (const std::size_t first = after_padding(next_); has(first, '"')) {
      if (const auto cell = quoted_cell(first + 1)) return cell;
      // Many programs write TSV without quoting, so there a quote that encloses no whole cell is just a letter.
      if (delimiter_ != '\t') return std::nullopt;
    }
    const std::string_view rest_of_line = text_.substr(next_, line_end_ - next_);
    const std::string_view content = rest_of_line.substr(0, rest_of_line.find(delimiter_));
    next_ += content.size();
    return Cell{.content = content};
  }

  /// Passes what ends a cell, and returns whether the record goes on.
  bool pass_separator() {
    if (next_++ < line_end_) return true;
    line_end_ = line_end_from(next_);
    ++lines_;
    return false;
  }

  /// How many have been passed.
  std::int64_t lines() const { return lines_; }

 private:
  bool has(std::size_t place, char letter) const { return place < text_.size() && text_[place] == letter; }
  std::size_t line_end_from(std::size_t place) const { return std::min(text_.find('\n', place), text_.size()); }

  std::size_t after_padding(std::size_t place) const {
    while (has(place, ' ') && delimiter_ != ' ') ++place;
    return place;
  }

  std::optional<Cell> quoted_cell(std::size_t start) {
    const std::size_t first_quote = text_.find('"', start);
    std::size_t quote = first_quote;
    while (quote != nowhere && has(quote + 1, '"')) quote = text_.find('"', quote + 2);
    if (quote == nowhere) return std::nullopt;
    const std::size_t end = after_padding(quote + 1);
    if (end < text_.size() && !has(end, delimiter_) && !has(end, '\n')) return std::nullopt;
    for (next_ = end; line_end_ < next_; ++lines_) line_end_ = line_end_from(line_end_ + 1);
    return Cell{.content = text_.substr(start, quote - start), .is_quoted = true, .has_quotes = quote != first_quote};
  }

  std::string_view text_;
  char delimiter_;
  std::size_t next_ = 0;
  std::size_t line_end_;
  std::int64_t lines_ = 0;
};

/// Makes room for an item for each of `separators` in `text`, going by its start and with some to spare. Growing would
/// touch twice the memory, and fresh memory is slow.
template <class Item>
void make_room(std::vector<Item>& items, std::string_view text, std::initializer_list<char> separators) {
  const std::string_view sample = text.substr(0, 1U << 20U);
  if (sample.size() == text.size()) return;
  std::size_t count = 0;
  for (const char separator : separators) count += std::ranges::count(sample, separator);
  items.reserve(count * text.size() / sample.size() * 17 / 16);
  port::prepare_to_fill(items.data(), items.capacity() * sizeof(Item));
}

}  // namespace

std::string_view without_spaces(std::string_view cell) {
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

Records::Records(std::string_view text, const Options& options) { scan(text, options); }

Records Records::in_place_of(std::string text, const Options& options) {
  Records records;
  make_room(records.offsets_, text, {options.delimiter, '\n'});
  make_room(records.starts_, text, {'\n'});
  // No cell is longer than its text, so the writing never overtakes the scanner.
  records.cells_ = std::move(text);
  records.scan(records.cells_, options);
  return records;
}

void Records::scan(std::string_view text, const Options& options) {
  for (Scanner scanner(text, options.delimiter); !scanner.is_at_end() && size() < options.max_records;) {
    starts_.push_back({.cell = static_cast<std::uint32_t>(offsets_.size() - 1),
                       .line = static_cast<std::uint32_t>(options.first_line + scanner.lines())});
    do {
      const std::optional<Scanner::Cell> cell = scanner.cell();
      if (!cell) {
        give_up_at_open_quote();
        return;
      }
      add_cell(cell->is_quoted || options.verbatim ? cell->content : trim_cell(cell->content), cell->has_quotes);
    } while (scanner.pass_separator());
    const bool is_kept = options.verbatim || (options.keeps_blank && size() > 1 && width(size() - 1) > 1);
    if (!is_kept && filled_width(size() - 1) == 0) drop_last_record();
  }
}

void Records::give_up_at_open_quote() {
  const std::size_t column = width(size() - 1);
  problem_ = text(
      "line {}, column {}: the quote that opens this cell is not closed at the cell's end. Close it, and write a "
      "quote within a cell twice.",
      line(size() - 1, column), column + 1);
  drop_last_record();
}

void Records::add_cell(std::string_view content, bool has_quotes) {
  std::size_t end = offsets_.back();
  if (end + content.size() > cells_.size()) cells_.resize(2 * (end + content.size()));
  const auto append = [&](std::string_view part) {
    std::char_traits<char>::move(&cells_[end], part.data(), part.size());
    end += part.size();
  };
  for (std::size_t quote = 0; has_quotes && (quote = content.find('"')) != nowhere; content.remove_prefix(quote + 2))
    append(content.substr(0, quote + 1));
  append(content);
  offsets_.push_back(static_cast<std::uint32_t>(end));
}

void Records::drop_last_record() {
  offsets_.resize(starts_.back().cell + 1);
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

std::string_view Records::joined_cells(std::size_t record) const {
  const std::size_t first = starts_[record].cell;
  return {cells_.data() + offsets_[first], offsets_[first + width(record)] - offsets_[first]};
}

std::int64_t Records::line(std::size_t record, std::size_t column) const {
  std::int64_t line = starts_[record].line;
  for (std::size_t earlier = 0; earlier < column; ++earlier) line += std::ranges::count(cell(record, earlier), '\n');
  return line;
}

}  // namespace fulgur::detail
