#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace fulgur::detail {

/// The run folders in `experiment`: all `version_N`, or the one that `version` names.
std::vector<std::filesystem::path> run_folders(const std::filesystem::path& experiment,
                                               const std::optional<std::string>& version);

/// Creates and returns a run's folder in `experiment`: the one that `version` names, or else a `version_N` that no
/// other run has, in this process or another.
std::filesystem::path claim_run_folder(const std::filesystem::path& experiment,
                                       const std::optional<std::string>& version);

}  // namespace fulgur::detail
