#pragma once

// Formats that are taken for files of weights, and are not read as such. The errors speak of "it".

#include <string_view>

#include "base/input.h"

namespace fulgur::detail {

/// The bytes that tell a file's format. They are left to be read again.
std::string start_of(Input& input);

bool is_json_object(std::string_view start);

/// Throws an error that says what a file with this start is, and what to do with it.
[[noreturn]] void refuse_other_format(std::string_view start);

/// The same for a zip archive. It returns if that may be one of `torch.save`.
void refuse_other_archive(Input& input);

}  // namespace fulgur::detail
