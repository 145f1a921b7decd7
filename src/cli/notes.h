#pragma once

#include <string_view>

#include <fulgur/config/option.h>

namespace fulgur::detail {

/// Adds what is known of `subject`, a class without its namespace: the meanings of its `options`, and the defaults of
/// those that only Lightning has.
void add_notes(Option& options, std::string_view subject);

}  // namespace fulgur::detail
