#include "loggers/run_folder.h"

#include <algorithm>
#include <cctype>
#include <cstdint>

#include "base/checksum.h"
#include "base/file.h"
#include "base/text.h"

namespace fulgur::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view version_prefix = "version_";
constexpr const char* branch_infix = ".branch_";

std::optional<std::uint32_t> number_after(std::string_view prefix, const fs::path& folder) {
  const std::string name = folder.filename();
  return name.starts_with(prefix) ? parse_number<std::uint32_t>(name.substr(prefix.size())) : std::nullopt;
}

/// Of several processes that race for a number, each gets its own.
fs::path claim_numbered(const std::string& prefix, std::int64_t number) {
  while (!make_folder(text("{}{}", prefix, number))) ++number;
  return text("{}{}", prefix, number);
}

std::int64_t newest_version(const fs::path& experiment) {
  std::int64_t newest = -1;
  for (const fs::path& folder : run_folders(experiment, {}))
    newest = std::max<std::int64_t>(newest, *number_after(version_prefix, folder));
  return newest;
}

/// One level of a path. A name that had to be changed gets a checksum, so that it stays apart from others.
std::string folder_name(const std::string& name) {
  constexpr std::size_t longest = 100;
  std::string plain = name.substr(0, longest);
  const auto is_unsafe = [](unsigned char letter) {
    return std::isalnum(letter) == 0 && letter != '-' && letter != '_';
  };
  std::ranges::replace_if(plain, is_unsafe, '_');
  return plain == name && !name.empty() ? name : text("{}.{:08x}", plain, crc32_of(name));
}

}  // namespace

std::string experiment_path(const std::string& experiment, const std::optional<std::string>& run) {
  return folder_name(experiment) + (run ? "/run-" + folder_name(*run) : "");
}

std::vector<fs::path> run_folders(const fs::path& experiment, const std::optional<std::string>& version) {
  std::vector<fs::path> folders;
  if (version)
    folders.push_back(experiment / text("{}{}", parse_number<std::uint32_t>(*version) ? version_prefix : "", *version));
  const fs::path parent = version ? folders.front().parent_path() : experiment;
  const std::string branch_prefix = version ? folders.front().filename().string() + branch_infix : "";
  if (!fs::is_directory(parent)) return folders;
  for (const auto& entry : fs::directory_iterator(parent)) {
    if (version ? number_after(branch_prefix, entry.path()) : number_after(version_prefix, entry.path()))
      folders.push_back(entry.path());
  }
  return folders;
}

fs::path claim_run_folder(const fs::path& experiment, const std::optional<std::string>& version, bool is_branch) {
  make_folder(experiment);
  if (!version) return claim_numbered(experiment / version_prefix, newest_version(experiment) + 1);
  fs::path named = run_folders(experiment, version).front();
  if (is_branch && !is_unused(named)) return claim_numbered(named.string() + branch_infix, 1);
  make_folder(named);
  return named;
}

bool is_unused(const fs::path& folder) {
  std::error_code missing;
  const fs::recursive_directory_iterator entries(folder, missing);
  return std::all_of(begin(entries), end(entries), [](const auto& entry) { return entry.is_directory(); });
}

}  // namespace fulgur::detail
