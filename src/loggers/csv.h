// Reading and writing the text of a metrics.csv.
#pragma once

#include <istream>
#include <string>
#include <vector>

namespace fulgur::detail {

/// The cells of the next record of a CSV file, which the file's end may cut short anywhere. There are none at that end,
/// and none if a quote is out of place.
std::vector<std::string> read_record(std::istream& in);
/// The same for the first record.
std::vector<std::string> read_header(std::istream& in);

std::string quoted_if_needed(const std::string& cell);

/// The column that holds `key`. An apostrophe keeps a spreadsheet from running the key as a formula.
std::string column_for(std::string key);
/// The inverse.
std::string key_of_column(std::string column);

}  // namespace fulgur::detail
