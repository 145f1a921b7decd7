#include "base/location.h"

#include "base/messages.h"

namespace fulgur::detail {

std::string_view url_scheme(const std::filesystem::path& path) {
  const std::string_view name = path.native();
  if (name.starts_with("s3:/")) return "s3";
  const std::size_t end = name.find("://");
  return end < name.find('/') ? name.substr(0, end) : "";
}

std::filesystem::path normalized(const std::filesystem::path& path) {
  return is_url(path) ? path : path.lexically_normal();
}

std::filesystem::path local_path(const std::filesystem::path& path, std::string_view what) {
  require(!is_url(path),
          "{:?} is a URL, but {} have to be local. Name a path on this machine. Only checkpoints and weights can be at "
          "s3://, as with the dirpath of a ModelCheckpoint.",
          path.string(), what);
  return path;
}

}  // namespace fulgur::detail
