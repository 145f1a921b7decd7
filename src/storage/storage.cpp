#include "storage/storage.h"

#include "base/messages.h"
#include "storage/local_disk.h"

namespace fulgur::detail {

const Storage& storage_of(const Storage::Location& /*location*/) {
  static constexpr LocalDisk disk;
  return disk;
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
