#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace fulgur::detail {

/// `EXPERIMENT` or `EXPERIMENT/run-RUN`, for names that a service knows them by, which may have any characters.
std::string experiment_path(const std::string& experiment, const std::optional<std::string>& run);

/// The run folders in `experiment`: all `version_N`, or the one that `version` names and then its branches.
std::vector<std::filesystem::path> run_folders(const std::filesystem::path& experiment,
                                               const std::optional<std::string>& version);

/// Creates and returns a run's folder in `experiment`: the one that `version` names, or else a `version_N` that no
/// other run has, in this process or another. A branch gets `NAME.branch_N` if the named folder is in use.
std::filesystem::path claim_run_folder(const std::filesystem::path& experiment,
                                       const std::optional<std::string>& version, bool is_branch);

/// Whether there is no file in `folder` or below it.
bool is_unused(const std::filesystem::path& folder);

}  // namespace fulgur::detail
