#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/schema.h"

namespace fulgur::detail {

/// Runs `code` as all that the command `name` does, and returns its exit code. What it throws is printed in the words
/// of a command line, and so are the other messages of a ready-made program.
int run_as_command(const std::string& name, const Program& program, const std::vector<CliClass>& own_classes,
                   const std::function<void(const Schema&)>& code);

}  // namespace fulgur::detail
