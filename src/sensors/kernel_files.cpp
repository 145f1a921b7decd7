#include "sensors/kernel_files.h"

#include <fstream>
#include <sstream>

#include "base/text.h"

namespace fulgur::detail {

std::string read_kernel_file(const std::filesystem::path& path) {
  // These files don't know their size. Insertion reads to the end, and turns a failing read into a flag.
  std::ostringstream content;
  content << std::ifstream(path).rdbuf();
  return content ? std::move(content).str() : std::string();
}

std::string_view line_after(std::string_view lines, std::string_view label) {
  for (const std::string_view line : split(lines, '\n')) {
    if (line.starts_with(label) && line.substr(label.size()).starts_with(' ')) return trim(line.substr(label.size()));
  }
  return {};
}

std::optional<std::uint64_t> number_after(std::string_view lines, std::string_view label) {
  const std::string_view rest = line_after(lines, label);
  return parse_number<std::uint64_t>(rest.substr(0, rest.find(' ')));
}

}  // namespace fulgur::detail
