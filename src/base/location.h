// A path may be a URL, such as s3://bucket/run. `std::filesystem` would take that for a folder named "s3:".
#pragma once

#include <filesystem>
#include <string_view>

namespace fulgur::detail {

/// "gs" for "gs://bucket", and empty for a local path. "s3:/" counts too, since path libraries make that of "s3://".
std::string_view url_scheme(const std::filesystem::path& path);

inline bool is_url(const std::filesystem::path& path) { return !url_scheme(path).empty(); }

/// `path.lexically_normal()`, but a URL stays as it is.
std::filesystem::path normalized(const std::filesystem::path& path);

/// Returns `path`, unless it is a URL. `what` is a plural such as "logs", for the error.
std::filesystem::path local_path(const std::filesystem::path& path, std::string_view what);

}  // namespace fulgur::detail
