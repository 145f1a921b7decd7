#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <istream>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

namespace fulgur::detail {

/// The cells of the next record of a CSV file, or none at its end.
std::vector<std::string> read_record(std::istream& in);
/// The same for the first record.
std::vector<std::string> read_header(std::istream& in);

/// A CSV file with one header of sorted columns, which grows when a row brings a new one.
class MetricsFile {
 public:
  /// Cells by column name. A cell is a number, so it needs no quotes.
  using Row = std::map<std::string, std::string>;

  /// The first rows of a file. The checksum covers their cells, so it stays the same when columns are added.
  struct Mark {
    std::int64_t checksum = 0;
    std::int64_t rows = 0;

    void add(const Row& row);
    bool operator==(const Mark&) const = default;
  };

  /// Goes on after the rows that `path` already has.
  explicit MetricsFile(std::filesystem::path path);

  void append(const Row& row);

  /// All rows so far, which are on the disk when this returns.
  Mark mark();

  /// Goes back to `mark`, if the file starts with its rows. A file that has more is first copied to another name.
  bool rewind(const Mark& mark);

  /// The column that holds `key`. An apostrophe keeps a spreadsheet from running the key as a formula.
  static std::string column_for(std::string key);
  /// The inverse.
  static std::string key_of(std::string column);

 private:
  /// Visits at most `limit` rows of the file, and returns whether it has more.
  bool read_rows(std::int64_t limit, const std::function<void(const Row&)>& visit) const;
  void rewrite(std::vector<std::string> columns, std::int64_t limit = INT64_MAX);

  std::filesystem::path path_;
  std::vector<std::string> columns_;
  /// Both are set by the first `rewrite`.
  std::optional<OutputFile> file_;
  Mark written_;
};

}  // namespace fulgur::detail
