#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <string>

namespace fulgur::detail {

/// Cells by column name, as they stand in a CSV file.
using CsvRow = std::map<std::string, std::string>;

/// A private copy of a log's rows, without their empty cells. Its file has no name, so nobody else can change it.
class RowJournal {
 public:
  /// It takes its space in the folder of `log`.
  explicit RowJournal(const std::filesystem::path& log);

  void append(const CsvRow& row);
  void replay(const std::function<void(const CsvRow&)>& visit);

 private:
  void check();

  std::filesystem::path folder_;
  std::fstream file_;
  std::int64_t rows_ = 0;
};

}  // namespace fulgur::detail
