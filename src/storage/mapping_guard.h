#pragma once

#include <cstddef>
#include <filesystem>

#include "base/scope.h"
#include "port/descriptor.h"

namespace fulgur::detail {

/// Another program may write over a file that is mapped. Its pages then change, and reading one past its new end would
/// end the process with SIGBUS. While this lives, such a page reads as zeros, and `check_mapped_files` notices.
class MappingGuard : NonCopyable {
 public:
  MappingGuard(const std::filesystem::path& path, port::Descriptor file, void* start, std::size_t size);
  ~MappingGuard();

  struct Entry;

 private:
  Entry* entry_;
};

/// Throws if a file has changed since it was mapped. Call it after reading, and before using what was read. A file that
/// was only renamed or deleted is still whole.
void check_mapped_files();

}  // namespace fulgur::detail
