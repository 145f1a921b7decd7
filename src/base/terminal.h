#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fulgur::detail {

inline constexpr std::string_view clear_line = "\r\x1b[K";

/// The number of columns, if `descriptor` is a terminal that can redraw a line.
std::optional<std::size_t> terminal_width(int descriptor);

/// `text` with its control characters spelled out, so that a user's key can't move the cursor.
std::string printable(std::string_view text);

/// Lays out `rows`, of which the first is the header. `alignment` has a `<` or a `>` for each column.
std::string table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment);

}  // namespace fulgur::detail
