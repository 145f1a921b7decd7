#include "storage/storage.h"

#include "base/location.h"
#include "base/messages.h"
#include "storage/local_disk.h"
#include "storage/s3_storage.h"

namespace fulgur::detail {

const Storage& storage_of(const Storage::Location& location) {
  static constexpr LocalDisk disk;
  static constexpr S3Storage s3;
  const std::string_view scheme = url_scheme(location);
  if (scheme.empty()) return disk;
  require(scheme == "s3",
          "{:?} is a {}:// URL, and Fulgur knows only s3://. Name a path on this machine, or one at s3://.",
          location.string(), scheme);
  return s3;
}

void remove_files(const std::vector<Storage::Location>& files, const Storage::Location& root) {
  for (const Storage::Location& file : files) {
    try {
      storage_of(file).remove(file, root);
    } catch (const Error& error) {
      warn("could not delete {:?}, which is no longer needed: {}", file.string(), error.what());
    }
  }
}

}  // namespace fulgur::detail
