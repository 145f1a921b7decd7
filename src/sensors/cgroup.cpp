#include "sensors/cgroup.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "base/text.h"
#include "sensors/kernel_files.h"

namespace fulgur::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* limit_key = "container_memory_limit_bytes";

/// Version 1 spells "no limit" as 2^63 less a page.
constexpr std::uint64_t unlimited = std::uint64_t{1} << 62U;

bool lists_memory(std::string_view controllers) { return std::ranges::count(split(controllers, ','), "memory") > 0; }

std::optional<std::uint64_t> number_in(const fs::path& file) {
  return parse_number<std::uint64_t>(trim(read_kernel_file(file)));
}

/// mountinfo writes blanks and backslashes as three octal digits, such as `\040`.
std::string unescaped(std::string_view field) {
  std::string result;
  for (std::size_t i = 0; i < field.size(); ++i) {
    const auto code = field[i] == '\\' ? parse_number<unsigned char>(field.substr(i + 1, 3), 8) : std::nullopt;
    result += code ? static_cast<char>(*code) : field[i];
    if (code) i += 3;
  }
  return result;
}

struct Membership {
  fs::path group;
  bool unified;
};

/// Lines are `id:controllers:group`. Where both versions are mounted, version 1 has the controllers that it lists.
std::optional<Membership> membership(const fs::path& root) {
  const std::string lines = read_kernel_file(root / "proc/self/cgroup");
  std::optional<Membership> found;
  for (const std::string_view line : split(lines, '\n')) {
    const auto fields = split(line, ':');
    if (fields.size() < 3) continue;
    const std::string_view group = line.substr(fields[0].size() + fields[1].size() + 2);
    if (lists_memory(fields[1])) return Membership{group, false};
    if (fields[0] == "0") found = Membership{group, true};
  }
  return found;
}

/// The folders from the outermost group that is mounted down to the process's own.
std::vector<fs::path> lineage(const fs::path& root, const Membership& member) {
  const std::string lines = read_kernel_file(root / "proc/self/mountinfo");
  std::vector<fs::path> longest;
  for (const std::string_view line : split(lines, '\n')) {
    // Field 3 is the group that is mounted, and field 4 says where. After a lone dash come type, source and options.
    const auto fields = split(line, ' ');
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 6 || fields.end() - dash < 4) continue;
    if (member.unified ? dash[1] != "cgroup2" : dash[1] != "cgroup" || !lists_memory(dash[3])) continue;
    const fs::path below = member.group.lexically_relative(unescaped(fields[3]));
    if (below.empty() || *below.begin() == "..") continue;
    std::vector folders{root / fs::path(unescaped(fields[4])).relative_path()};
    for (const fs::path& name : below) {
      if (name != ".") folders.push_back(folders.back() / name);
    }
    if (folders.size() > longest.size()) longest = std::move(folders);
  }
  return longest;
}

}  // namespace

std::optional<MemoryCgroup> MemoryCgroup::find(const fs::path& root) {
  const auto member = membership(root);
  if (!member) return std::nullopt;
  std::optional<MemoryCgroup> tightest;
  double lowest = std::numeric_limits<double>::infinity();
  // Of equal limits the outer one is reached first, since other groups count against it too.
  for (const fs::path& folder : lineage(root, *member)) {
    const MemoryCgroup group(folder, member->unified);
    const Scalars readings = group.sample();
    if (const auto limit = readings.find(limit_key); limit != readings.end() && limit->second < lowest) {
      lowest = limit->second;
      tightest = group;
    }
  }
  return tightest;
}

Scalars MemoryCgroup::sample() const {
  const std::string details = read_kernel_file(folder_ / "memory.stat");
  // Only version 1 tells of a limit on a group further up, which a container can't see.
  const std::uint64_t limit =
      std::min(number_in(folder_ / (unified_ ? "memory.max" : "memory.limit_in_bytes")).value_or(unlimited),
               number_after(details, "hierarchical_memory_limit").value_or(unlimited));
  if (limit >= unlimited) return {};
  Scalars readings{{limit_key, static_cast<double>(limit)}};
  const auto charged = number_in(folder_ / (unified_ ? "memory.current" : "memory.usage_in_bytes"));
  const auto idle_cache = number_after(details, unified_ ? "inactive_file" : "total_inactive_file");
  // Reading a data set fills any limit with cached files, which the kernel drops before it kills anything.
  if (charged && idle_cache) {
    readings["container_memory_used_bytes"] = static_cast<double>(*charged - std::min(*charged, *idle_cache));
  }
  return readings;
}

}  // namespace fulgur::detail
