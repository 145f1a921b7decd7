#pragma once

// The files that reading a checkpoint draws on: itself, the parts of a sharded one, or an index and its shards.

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "base/input.h"

namespace fulgur::detail {

struct SourceFile {
  /// Relative to the folder that has the checkpoint.
  std::string name;
  /// See `Storage::revision`.
  std::string revision;

  bool operator==(const SourceFile&) const = default;
};

/// Sorted by name. None if they can't be told, as when the checkpoint is gone.
std::vector<SourceFile> source_files(const std::filesystem::path& checkpoint);

/// Hands over the content of one, in blocks whose sizes depend on nothing else. A file that is gone has none.
void read_in_blocks(const std::filesystem::path& checkpoint, const SourceFile& file, const Sink& sink);

/// A 64-bit hash of their names and contents. Only ranks that run one program may compare it.
std::uint64_t digest_of(const std::filesystem::path& checkpoint, const std::vector<SourceFile>& files);

}  // namespace fulgur::detail
