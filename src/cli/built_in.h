#pragma once

#include <vector>

#include <fulgur/cli/cli_class.h>

namespace fulgur::detail {

/// The classes that every program's configs can name. Their options are explained in notes.cpp.
std::vector<CliClass> built_in_classes();

}  // namespace fulgur::detail
