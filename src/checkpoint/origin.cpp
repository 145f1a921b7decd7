#include "checkpoint/origin.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/location.h"

namespace fulgur::detail {

Ingredient Ingredient::named(std::string role, const std::filesystem::path& path, Kind kind) {
  const auto checksum = [](const std::filesystem::path& name) { return crc32_of(normalized(name / "").string()); };
  std::error_code shows_on_opening;
  const auto location =
      is_url(path) ? path : std::filesystem::weakly_canonical(std::filesystem::absolute(path), shows_on_opening);
  return {.role = std::move(role), .kind = kind, .name = checksum(path), .location = checksum(location)};
}

const KeeperRecord* judge_among(const std::vector<KeeperRecord>& keepers) {
  auto found = std::ranges::find_if(keepers, [](const auto& one) { return !one.monitor.empty() && !one.best.empty(); });
  if (found == keepers.end()) found = std::ranges::find(keepers, "", &KeeperRecord::monitor);
  return found == keepers.end() ? nullptr : &*found;
}

}  // namespace fulgur::detail
