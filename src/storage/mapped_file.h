#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "base/scope.h"
#include "storage/mapping_guard.h"

namespace fulgur::detail {

class Input;

/// A file's bytes as memory, for going over more than there is room for.
class MappedFile : NonCopyable {
 public:
  /// With `CopyOnWrite`, a write makes a private copy of its page, which `has_read` would discard.
  enum class Access { ReadOnly, CopyOnWrite };

  /// The file is opened when its bytes are first asked for.
  explicit MappedFile(std::filesystem::path path, Access access = Access::ReadOnly)
      : path_(std::move(path)), access_(access) {}
  ~MappedFile();

  /// Makes this the `mapping` of `input`, which reads the same file. If that is at a URL, a copy of it is mapped, which
  /// lies without a name in the temporary folder.
  void attach_to(Input& input);

  std::string_view bytes();
  /// Call it after reading `count` bytes. From time to time, it gives the memory of all that were read back.
  void has_read(std::uint64_t count);

  /// Maps another part of the same data for as long as this one lives. `has_read` then covers both.
  MappedFile& add_part(std::filesystem::path path);

 private:
  void map(port::Descriptor file);
  void map_copy_of(Input& input);
  void give_back();

  std::filesystem::path path_;
  Access access_;
  void* start_ = nullptr;
  std::size_t size_ = 0;
  std::optional<MappingGuard> guard_;
  std::uint64_t resident_ = 0;
  std::vector<std::unique_ptr<MappedFile>> parts_;
};

}  // namespace fulgur::detail
