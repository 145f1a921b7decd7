#include "base/terminal.h"

#include <algorithm>
#include <cstdlib>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/text.h"

namespace fulgur::detail {
namespace {

std::size_t code_points(std::string_view text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xC0U) != 0x80U; });
}

}  // namespace

std::optional<std::size_t> terminal_width(int descriptor) {
  const char* kind = std::getenv("TERM");
  if (isatty(descriptor) == 0 || (kind && std::string_view(kind) == "dumb")) return std::nullopt;
  winsize size{};
  return ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string printable(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    // U+0080 to U+009F are controls too: to many terminals, U+009B is ESC [.
    const bool ends_wide_control = byte >= 0x80 && byte < 0xA0 && result.ends_with('\xC2');
    if (ends_wide_control) result.pop_back();
    result +=
        byte < 0x20 || byte == 0x7F || ends_wide_control ? detail::text("\\x{:02x}", byte) : std::string(1, letter);
  }
  return result;
}

std::string table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment) {
  std::vector<std::size_t> widths(alignment.size());
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], code_points(printable(row[i])));
  }
  std::string result;
  const auto add_line = [&](const auto& cell) {
    for (std::size_t i = 0; i < widths.size(); ++i) {
      result += alignment[i] == '<' ? text("{:<{}}  ", cell(i), widths[i]) : text("{:>{}}  ", cell(i), widths[i]);
    }
    result.erase(result.find_last_not_of(' ') + 1);
    result += '\n';
  };
  for (const auto& row : rows) {
    add_line([&](std::size_t i) { return printable(row[i]); });
    if (&row == &rows.front()) add_line([&](std::size_t i) { return std::string(widths[i], '-'); });
  }
  return result;
}

}  // namespace fulgur::detail
