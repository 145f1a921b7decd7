#include "loggers/run_folder.h"

#include <algorithm>
#include <cstdint>

#include "base/file.h"
#include "base/text.h"

namespace fulgur::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view version_prefix = "version_";

std::optional<std::uint32_t> as_number(std::string_view digits) { return parse_number<std::uint32_t>(digits); }

std::optional<std::uint32_t> version_of(const fs::path& folder) {
  const std::string name = folder.filename();
  return name.starts_with(version_prefix) ? as_number(name.substr(version_prefix.size())) : std::nullopt;
}

std::int64_t newest_version(const fs::path& experiment) {
  std::int64_t newest = -1;
  for (const fs::path& folder : run_folders(experiment, {}))
    newest = std::max<std::int64_t>(newest, *version_of(folder));
  return newest;
}

}  // namespace

std::vector<fs::path> run_folders(const fs::path& experiment, const std::optional<std::string>& version) {
  if (version) return {experiment / (as_number(*version) ? text("{}{}", version_prefix, *version) : *version)};
  std::vector<fs::path> folders;
  if (!fs::is_directory(experiment)) return folders;
  for (const auto& entry : fs::directory_iterator(experiment)) {
    if (version_of(entry.path())) folders.push_back(entry.path());
  }
  return folders;
}

fs::path claim_run_folder(const fs::path& experiment, const std::optional<std::string>& version) {
  make_folder(experiment);
  if (version) {
    fs::path folder = run_folders(experiment, version).front();
    make_folder(folder);
    return folder;
  }
  for (std::int64_t number = newest_version(experiment) + 1;; ++number) {
    if (fs::path folder = experiment / text("{}{}", version_prefix, number); make_folder(folder)) return folder;
  }
}

}  // namespace fulgur::detail
