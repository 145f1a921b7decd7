// Reads /proc, and the files of the control groups.

#include <algorithm>
#include <charconv>
#include <fstream>
#include <sstream>

#include "port/port.h"

namespace fulgur::detail::port {
namespace {

namespace fs = std::filesystem;
using Number = std::optional<std::uint64_t>;

/// Empty if it can't be read.
std::string content_of(const fs::path& file) {
  // These files don't know their size. Insertion reads to the end, and turns a failing read into a flag.
  std::ostringstream content;
  content << std::ifstream(file).rdbuf();
  return content ? std::move(content).str() : std::string();
}

/// The parts between separators, without the empty ones.
std::vector<std::string_view> parts_of(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t start = 0; (start = text.find_first_not_of(separator, start)) < text.size();)
    start += parts.emplace_back(text.substr(start, text.find(separator, start) - start)).size();
  return parts;
}

/// The numbers that follow `label` on the first line that starts with it, up to a word that is none.
std::vector<std::uint64_t> numbers_after(std::string_view lines, std::string_view label) {
  std::vector<std::uint64_t> numbers;
  for (const std::string_view line : parts_of(lines, '\n')) {
    if (!line.starts_with(label)) continue;
    for (const std::string_view word : parts_of(line.substr(label.size()), ' ')) {
      std::uint64_t number = 0;
      const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
      if (error != std::errc() || end != word.data() + word.size()) break;
      numbers.push_back(number);
    }
    break;
  }
  return numbers;
}

Number number_after(std::string_view lines, std::string_view label = "") {
  const auto numbers = numbers_after(lines, label);
  return numbers.empty() ? Number() : numbers.front();
}

void read_machine(const fs::path& root, HostReadings& readings) {
  // user, nice, system, idle, iowait, irq, softirq, steal. The guests' time that follows is also in the first two.
  if (const auto ticks = numbers_after(content_of(root / "proc/stat"), "cpu "); ticks.size() >= 8) {
    readings.busy_ticks = {ticks[0], ticks[1], ticks[2], ticks[5], ticks[6], ticks[7]};
    readings.idle_ticks = {ticks[3], ticks[4]};
  }

  const auto share = [](Number free, Number total) {
    return free && free <= total ? std::optional(HostReadings::Share{*total - *free, *total}) : std::nullopt;
  };
  const std::string lines = content_of(root / "proc/meminfo");
  const Number total = number_after(lines, "MemTotal: ");
  const Number available = number_after(lines, "MemAvailable: ");
  // Some containers scale the total down to their limit, and leave the host's figure for what is available.
  readings.memory = share(available > total ? number_after(lines, "MemFree: ") : available, total);
  readings.swap = share(number_after(lines, "SwapFree: "), number_after(lines, "SwapTotal: "));

  if (const auto pages = numbers_after(content_of(root / "proc/self/statm"), ""); pages.size() > 1)
    readings.resident = pages[1] * ::sysconf(_SC_PAGESIZE);
}

struct Cgroup {
  fs::path path;
  bool is_version_2;
};

void read_container(const Cgroup& group, HostReadings& readings) {
  constexpr std::uint64_t unlimited = std::uint64_t{1} << 62U;  // Version 1 spells it as 2^63 less a page.
  const auto& [folder, is_version_2] = group;
  const std::string details = content_of(folder / "memory.stat");
  const Number own_limit = number_after(content_of(folder / (is_version_2 ? "memory.max" : "memory.limit_in_bytes")));
  // Only version 1 tells of a limit on a group further up, which a container can't see.
  const std::uint64_t limit =
      std::min(own_limit.value_or(unlimited), number_after(details, "hierarchical_memory_limit ").value_or(unlimited));
  if (limit >= unlimited) return;
  readings.container_limit = limit;
  const Number charged = number_after(content_of(folder / (is_version_2 ? "memory.current" : "memory.usage_in_bytes")));
  const Number idle_cache = number_after(details, is_version_2 ? "inactive_file " : "total_inactive_file ");
  // Reading a data set fills any limit with cached files, which the kernel drops before it kills anything.
  if (charged && idle_cache) readings.container_used = *charged - std::min(*charged, *idle_cache);
}

bool lists_memory(std::string_view controllers) { return std::ranges::count(parts_of(controllers, ','), "memory") > 0; }

/// Lines are `id:controllers:group`. Where both versions are mounted, version 1 has the controllers that it lists.
std::optional<Cgroup> membership(const fs::path& root) {
  const std::string lines = content_of(root / "proc/self/cgroup");
  std::optional<Cgroup> found;
  for (const std::string_view line : parts_of(lines, '\n')) {
    const std::size_t first = line.find(':') + 1;
    const std::size_t last = line.find(':', first);
    if (last == std::string_view::npos) continue;
    if (lists_memory(line.substr(first, last - first))) return Cgroup{line.substr(last + 1), false};
    if (line.starts_with("0:")) found = Cgroup{line.substr(last + 1), true};
  }
  return found;
}

/// mountinfo writes blanks and backslashes as three octal digits, such as `\040`.
fs::path unescaped(std::string_view field) {
  std::string result(field);
  for (std::size_t i = 0; i + 3 < result.size(); ++i) {
    if (result[i] == '\\' && std::from_chars(&result[i + 1], &result[i + 4], result[i], 8).ec == std::errc())
      result.erase(i + 1, 3);
  }
  return result;
}

/// The folders from the outermost group that is mounted down to the process's own.
std::vector<fs::path> lineage(const fs::path& root, const Cgroup& own) {
  const std::string lines = content_of(root / "proc/self/mountinfo");
  std::vector<fs::path> longest;
  for (const std::string_view line : parts_of(lines, '\n')) {
    // Field 3 is the group that is mounted, and field 4 says where. After a lone dash come the type, a source that may
    // be empty, and the options.
    const auto fields = parts_of(line, ' ');
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 6 || fields.end() - dash < 3) continue;
    if (own.is_version_2 ? dash[1] != "cgroup2" : dash[1] != "cgroup" || !lists_memory(fields.back())) continue;
    const fs::path below = own.path.lexically_relative(unescaped(fields[3]));
    if (below.empty() || *below.begin() == "..") continue;
    std::vector folders{root / unescaped(fields[4]).relative_path()};
    for (const fs::path& name : below) {
      if (name != ".") folders.push_back(folders.back() / name);
    }
    if (folders.size() > longest.size()) longest = std::move(folders);
  }
  return longest;
}

/// Of the process's own group and those above it, the one with the lowest limit, if any has a limit.
std::optional<Cgroup> binding_group(const fs::path& root) {
  const std::optional<Cgroup> own = membership(root);
  if (!own) return std::nullopt;
  std::optional<Cgroup> tightest;
  std::uint64_t lowest = UINT64_MAX;
  // Of equal limits the outer one is reached first, since other groups count against it too.
  for (const fs::path& folder : lineage(root, *own)) {
    const Cgroup group{folder, own->is_version_2};
    HostReadings readings;
    read_container(group, readings);
    if (readings.container_limit.value_or(lowest) >= lowest) continue;
    lowest = *readings.container_limit;
    tightest = group;
  }
  return tightest;
}

}  // namespace

std::function<HostReadings()> host_reader(const fs::path& root) {
  return [root, container = binding_group(root)] {
    HostReadings readings;
    read_machine(root, readings);
    if (container) read_container(*container, readings);
    return readings;
  };
}

}  // namespace fulgur::detail::port
