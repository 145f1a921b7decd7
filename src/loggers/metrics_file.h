#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "base/file.h"
#include "loggers/row_journal.h"

namespace fulgur::detail {

/// A CSV file with one header of sorted columns, which grows when a row brings a new one. If something else replaces or
/// deletes the file, it is written again from a journal.
class MetricsFile {
 public:
  /// The first rows of a file. The checksum covers their cells, so it stays the same when columns are added.
  struct Mark {
    std::int64_t checksum = 0;
    std::int64_t rows = 0;

    void add(const CsvRow& row);
    bool operator==(const Mark&) const = default;
  };

  /// Whether the file at `path` starts with the rows of `mark`.
  static bool reaches(const std::filesystem::path& path, const Mark& mark);

  /// Starts with the first `rows` of `source`, which may be `path` itself. If that has other rows, it is first copied
  /// to another name.
  MetricsFile(std::filesystem::path path, const std::filesystem::path& source, std::int64_t rows);

  void append(const CsvRow& row);
  /// All rows so far, which are on the disk when this returns.
  Mark mark();
  /// Leaves the file with all rows, sorted columns and no blank lines.
  void tidy();
  bool is_untouched() const { return !file_ || file_->is_untouched(); }

 private:
  void extend_header(const std::string& addition);
  /// Leaves `room` blank lines after the header, for it to grow into.
  void rewrite(std::int64_t room = 0);
  void repair();
  bool holds_only_own_rows();
  void keep_superseded() const;
  std::string line_of(const CsvRow& row) const;

  std::filesystem::path path_;
  RowJournal journal_;
  Mark written_;
  /// Each column's place in a line.
  std::map<std::string, std::size_t> places_;
  /// Unset while there are no columns.
  std::optional<OutputFile> file_;
  /// In bytes.
  std::int64_t header_size_ = 0;
  std::int64_t room_ = 0;
  std::int64_t rewritten_size_ = 0;
  bool is_tidy_ = true;
};

}  // namespace fulgur::detail
