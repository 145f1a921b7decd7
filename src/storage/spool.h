#pragma once

#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>

namespace fulgur::detail {

/// Records that wait on the disk rather than in memory. Their file has no name, so nothing is left of it however the
/// process ends. All are added before the first is read.
class Spool {
 public:
  explicit Spool(std::filesystem::path folder);

  void add(std::string_view record);
  std::size_t size() const { return size_; }
  /// The bytes of the longest record.
  std::size_t longest() const { return longest_; }

  /// Call it before each pass over the records.
  void rewind();
  /// Nothing after the last.
  std::optional<std::string> next();

 private:
  void check() const;

  std::filesystem::path folder_;
  std::fstream file_;
  std::size_t size_ = 0;
  std::size_t longest_ = 0;
  std::size_t unread_ = 0;
};

}  // namespace fulgur::detail
