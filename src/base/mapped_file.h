#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <utility>

namespace fulgur::detail {

/// A file's bytes as read-only memory, for going once over more than there is room for.
class MappedFile {
 public:
  /// The file is opened when its bytes are first asked for.
  explicit MappedFile(std::filesystem::path path) : path_(std::move(path)) {}
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes();
  /// Call it after reading `count` bytes. From time to time, it gives the memory of all that were read back.
  void has_read(std::uint64_t count);

 private:
  std::filesystem::path path_;
  void* start_ = nullptr;
  std::size_t size_ = 0;
  std::uint64_t resident_ = 0;
};

}  // namespace fulgur::detail
