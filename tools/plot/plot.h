#pragma once

#include <span>
#include <string_view>

namespace fulgur::tool {

inline constexpr std::string_view plot_usage =
    "fulgur plot [--best KEY=min|max]... [--log] [--metric KEY]... [--sort KEY] [--follow | --output FILE.html] RUN...";

/// Draws the curves of runs. `arguments` are those after "plot". Returns the exit code, which is 2 if they are wrong,
/// and throws `Error` if a run can't be read or the page can't be written.
int plot(std::span<const std::string_view> arguments);

}  // namespace fulgur::tool
