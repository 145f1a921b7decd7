#include "storage/folder_lock.h"

#include <cerrno>
#include <fcntl.h>
#include <sys/file.h>
#include <system_error>
#include <unistd.h>

#include "base/file.h"
#include "base/messages.h"

namespace fulgur::detail {

namespace fs = std::filesystem;

FolderLock::FolderLock(const fs::path& folder) {
  std::error_code unreadable;
  for (fs::path level = fs::absolute(folder); level.has_relative_path() && !fs::exists(level, unreadable);
       level = level.parent_path())
    created_.push_back(level);
  make_folder(folder);
  if (::access(folder.c_str(), W_OK) == 0)
    descriptor_ = port::Descriptor(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!descriptor_) {
    const std::string cause = std::generic_category().message(errno);
    fail("Can't write into {:?}: {}. Check the folder's permissions, or choose another.", folder.string(), cause);
  }
}

std::unique_ptr<FolderLock> FolderLock::try_to_take(const fs::path& folder, Sharing sharing) {
  std::unique_ptr<FolderLock> lock(new FolderLock(folder));
  if (::flock(lock->descriptor_.get(), (sharing == Sharing::Shared ? LOCK_SH : LOCK_EX) | LOCK_NB) == 0) return lock;
  if (errno == EWOULDBLOCK) return nullptr;
  const std::string cause = std::generic_category().message(errno);
  warn("could not lock {:?}: {}. See to it that no other run writes there.", folder.string(), cause);
  return lock;
}

FolderLock::~FolderLock() {
  if (!created_.empty() && ::flock(descriptor_.get(), LOCK_EX | LOCK_NB) == 0) {
    for (const fs::path& folder : created_) ::rmdir(folder.c_str());
  }
  ::flock(descriptor_.get(), LOCK_UN);  // Closing is not enough if the program has forked.
}

}  // namespace fulgur::detail
