#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace fulgur::tool {

struct Search {
  /// In natural order: `version_2` comes before `version_10`.
  std::vector<std::filesystem::path> runs{};
  /// A sentence for each folder that could not be read.
  std::vector<std::string> notes{};
};

/// The runs that `path` stands for: itself if it is a file or a run's folder, and otherwise the folders below it that
/// have a `metrics.csv` or an event file. Throws if there is none.
Search find_runs(const std::filesystem::path& path);

}  // namespace fulgur::tool
