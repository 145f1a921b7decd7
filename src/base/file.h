#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string_view>

#include "port/descriptor.h"

namespace fulgur::detail {

/// A file open for writing, without a buffer. Every failure throws an `Error` that names the file and the cause.
class OutputFile {
 public:
  enum class Start { Empty, AtEnd };

  OutputFile(std::filesystem::path path, Start start);

  void write(std::string_view bytes);

  /// Returns once everything written is on the disk.
  void sync();

  std::int64_t size() const { return size_; }
  /// Whether its path still names this file, and nobody else has changed the size.
  bool is_untouched() const;
  /// If the file has been deleted or replaced, as `sed -i` and most editors do, puts it back with all that it held.
  void put_back();

 private:
  void open(Start start);

  std::filesystem::path path_;
  port::Descriptor descriptor_;
  std::int64_t size_ = 0;
  std::uint64_t inode_ = 0;
};

/// What becomes of a file that has the name already.
enum class Existing { Replace, Refuse };

/// Creates or replaces `path` with what `fill` writes. Whenever the process or the machine dies, `path` has either its
/// old content or all of the new. It keeps its mode.
void replace_file(const std::filesystem::path& path, const std::function<void(OutputFile&)>& fill,
                  Existing existing = Existing::Replace);

/// The name under which this process writes `path` until it is whole, or several do that have agreed on an `id`.
std::filesystem::path partial_name(const std::filesystem::path& path, std::optional<std::uint32_t> id = {});
/// The last step of that: gives the whole file or folder `partial` the name `path`. A folder that has the name is
/// replaced only if it is a checkpoint.
void publish(const std::filesystem::path& partial, const std::filesystem::path& path, Existing existing);
/// Whether `path` is a folder that stands for one file: a sharded checkpoint, whole or not.
bool is_checkpoint_folder(const std::filesystem::path& path);

/// Whether `path` is what a `replace_file` is writing, or left behind when its process died.
bool is_partial_file(const std::filesystem::path& path);

/// Whether `path` lies below `folder`, going by their names.
bool is_within(const std::filesystem::path& path, const std::filesystem::path& folder);

bool has_content(const std::filesystem::path& path, std::string_view content);

/// The first of `name(0)`, `name(1)`, ... that no file has.
std::filesystem::path first_free(const std::function<std::filesystem::path(int)>& name);

/// Creates `path` and its parents. Returns whether this call was the one to create `path`, which only one of several
/// racing processes is.
bool make_folder(const std::filesystem::path& path);

}  // namespace fulgur::detail
