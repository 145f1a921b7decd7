#pragma once

// The records and cells of CSV text, as RFC 4180 has them.

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

namespace fulgur::detail {

/// Without the white space at its ends, which includes the no-break spaces of spreadsheets.
std::string_view without_spaces(std::string_view cell);

/// The same, but at next to no cost for a cell that has none.
inline std::string_view trim_cell(std::string_view cell) {
  const auto is_visible = [](char letter) { return letter > ' ' && letter <= '~'; };
  return cell.empty() || (is_visible(cell.front()) && is_visible(cell.back())) ? cell : without_spaces(cell);
}

/// Records whose cells are all blank are left out, unless the options keep them.
class Records {
 public:
  struct Options {
    char delimiter = ',';
    /// The number of the text's first line.
    std::int64_t first_line = 1;
    /// Keep those that have a delimiter, after the first record.
    bool keeps_blank = false;
    std::size_t max_records = std::numeric_limits<std::size_t>::max();
    /// Keep all records, and trim no cell.
    bool verbatim = false;
  };

  Records() = default;
  /// `text` has less than 4 GiB, and its lines end in "\n".
  Records(std::string_view text, const Options& options);
  /// The same for a large text, whose memory then holds the cells.
  static Records in_place_of(std::string text, const Options& options);

  /// Why the text could not be read to its end, and where. The records before that place are there.
  const std::string& problem() const { return problem_; }

  std::size_t size() const { return starts_.size(); }
  std::size_t width(std::size_t record) const;
  /// The same without the blank cells at its end.
  std::size_t filled_width(std::size_t record) const;
  /// Without its quotes or, if it had none, trimmed. A record has empty cells beyond its width.
  std::string_view cell(std::size_t record, std::size_t column) const;
  /// With nothing between them.
  std::string_view joined_cells(std::size_t record) const;
  /// The line on which a cell starts.
  std::int64_t line(std::size_t record, std::size_t column = 0) const;

 private:
  struct Start {
    std::uint32_t cell;
    std::uint32_t line;
  };

  void scan(std::string_view text, const Options& options);
  void add_cell(std::string_view content, bool has_quotes);
  void give_up_at_open_quote();
  void drop_last_record();

  /// All cells, one after another, with room to spare after them, and where each begins.
  std::string cells_;
  std::vector<std::uint32_t> offsets_{0};
  std::vector<Start> starts_;
  std::string problem_;
};

}  // namespace fulgur::detail
