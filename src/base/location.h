// A path may be a URL, such as s3://bucket/run. `std::filesystem` would take that for a folder named "s3:".
#pragma once

#include <filesystem>
#include <string_view>

#include "base/messages.h"

namespace fulgur::detail {

/// "gs" for "gs://bucket", and empty for a local path. "s3:/" counts too, since path libraries make that of "s3://".
inline std::string_view url_scheme(const std::filesystem::path& path) {
  const std::string_view name = path.native();
  if (name.starts_with("s3:/")) return "s3";
  const std::size_t end = name.find("://");
  return end < name.find('/') ? name.substr(0, end) : "";
}

inline bool is_url(const std::filesystem::path& path) { return !url_scheme(path).empty(); }

/// `path.lexically_normal()`, but a URL stays as it is.
inline std::filesystem::path normalized(const std::filesystem::path& path) {
  return is_url(path) ? path : path.lexically_normal();
}

/// Returns `path`, unless it is a URL. `what` is a plural such as "logs", for the error.
inline std::filesystem::path local_path(const std::filesystem::path& path, std::string_view what) {
  require(!is_url(path),
          "{:?} is a URL, but {} have to be local. Name a path on this machine. Only checkpoints and weights can be at "
          "s3://, as with the dirpath of a ModelCheckpoint.",
          path.string(), what);
  return path;
}

}  // namespace fulgur::detail
