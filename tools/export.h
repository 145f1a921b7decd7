#pragma once

#include <string_view>
#include <vector>

namespace fulgur::tool {

/// `fulgur export`, with the words that follow it. Returns the exit status.
int export_command(const std::vector<std::string_view>& words);

}  // namespace fulgur::tool
