#pragma once

#include <string_view>

#include <fulgur/config/option.h>

namespace fulgur::detail {

/// Adds what the table says under `subject`, a class without its namespace: the meanings of `options`, and the
/// defaults of those that only Lightning has.
void add_notes(Option& options, std::string_view subject);

}  // namespace fulgur::detail
