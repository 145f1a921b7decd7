#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "port/descriptor.h"

namespace fulgur::detail {

/// Whether others may hold a lock too, provided that they all say so.
enum class Sharing { Exclusive, Shared };

/// A lock on a folder itself, so that it needs no file. The kernel ends it with its process.
class FolderLock {
 public:
  /// Null if somebody else has the lock, in this process or another. Creates the folder if need be.
  static std::unique_ptr<FolderLock> try_to_take(const std::filesystem::path& folder, Sharing sharing);

  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  /// Removes the folders that it has created, if they are still empty.
  ~FolderLock();

 private:
  explicit FolderLock(const std::filesystem::path& folder);

  /// From the innermost.
  std::vector<std::filesystem::path> created_;
  port::Descriptor descriptor_;
};

}  // namespace fulgur::detail
