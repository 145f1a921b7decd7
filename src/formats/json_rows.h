#pragma once

#include <string>

#include "formats/typed_columns.h"

namespace fulgur::detail {

/// Reads JSON that has an object for each row, one after another or in an array. Each key is a column, and a row that
/// lacks one has an empty cell there. Its errors start with the line, or speak of "it".
TypedColumns read_json_rows(std::string content);

}  // namespace fulgur::detail
