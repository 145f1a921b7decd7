#pragma once

#include <string>
#include <vector>

namespace fulgur::tool {

/// Runs `fulgur fit` for each combination of some settings, and prints a ranked table. `arguments` are those after
/// "sweep". Returns the exit code.
int sweep(std::vector<std::string> arguments);

}  // namespace fulgur::tool
